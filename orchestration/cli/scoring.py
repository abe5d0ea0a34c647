"""`choose` and `site`."""

import sys
from contextlib import redirect_stdout
from itertools import count
from pathlib import Path

import click

from headwater.audit.reports.terminal import Json, printable, say, table
from headwater.orchestration.cli.options import json_option, report, set_option
from headwater.orchestration.project import Project
from headwater.settings.loading import parse_overrides

_KEYS = {"a": "a", "b": "b", "s": "skip", "q": "quit"}


@click.command()
@click.option("--questions", default=25, type=click.IntRange(0), help="Ask at most this many.")
@click.option("--top", default=5, type=click.IntRange(1), help="Show this many of the best items.")
@set_option
@json_option
@click.pass_obj
def choose(here: Path, questions: int, top: int, assignments: tuple[str, ...]) -> None:
    """Answer pairwise questions, to learn what you prefer. It goes on from your saved answers."""
    numbers = count(1)

    def ask(first: Json, second: Json) -> str:
        with redirect_stdout(sys.stderr):
            say(f"\nQuestion {next(numbers)}", "bold reverse")
            table(["", ">A", ">B"], _side_by_side([first, second]))
        while True:
            click.echo("Which do you prefer? [a], [b], [s]kip or [q]uit: ", nl=False, err=True)
            if said := _KEYS.get((sys.stdin.readline() or "q").strip().lower()[:1]):
                return said

    report(
        Project(here).choose(
            ask, questions=questions, top=top, overrides=parse_overrides(assignments)
        ),
        _show,
    )


@click.command()
@click.argument("name")
@click.option("--server", metavar="HOST:PORT", help="By default, federated_reward.address.")
@json_option
@click.pass_obj
def site(here: Path, name: str, server: str | None) -> None:
    """Take part in a federated run as one site, until the server is done."""
    found = Project(here).site(name, server=server)
    report(
        found,
        lambda _: say(
            "The site {site} trained on {cases:,} cases for {rounds} rounds.".format(**found)
        ),
    )


def _show(found: Json) -> None:
    if best := found["best"]:
        say(f"\nThe best items, after {found['answers']:,} answers", "bold")
        utilities = ["utility", *("{utility:.1f} ± {spread:.1f}".format(**own) for own in best)]
        rows = _side_by_side([own["item"] for own in best])
        table(["", *(f">{place}" for place in range(1, len(best) + 1))], [*rows, utilities])
    leanings = [
        f"{printable(name, 40)} {'higher' if own > 0 else 'lower'}"
        for name, own in found["leanings"].items()
        if own
    ]
    if leanings:
        say(f"You seem to want {', '.join(leanings[:3])}. `headwater run` registers this utility.")


def _side_by_side(items: list[Json]) -> list[list[str]]:
    return [[printable(name, 40), *(_short(own[name]) for own in items)] for name in items[0]]


def _short(value: str | None) -> str:
    """A long fraction is rounded. Anything else is shown as it stands, for it may be an id."""
    whole, _, fraction = (value or "").partition(".")
    is_long = whole.lstrip("-").isdecimal() and fraction.isdecimal() and len(fraction) > 4
    return f"{float(value or 0):.6g}" if is_long else printable(value or "", 40)
