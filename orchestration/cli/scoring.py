"""The commands `choose` and `site`, which each need an optional method."""

import sys
from contextlib import redirect_stdout
from itertools import count
from pathlib import Path

import click

from headwater.audit.reports.terminal import Json, printable, say, table
from headwater.orchestration.cli.options import command, report, set_option
from headwater.orchestration.project import Project

_KEYS = {"a": "a", "b": "b", "s": "skip", "q": "quit"}


@command
@click.option("--questions", default=25, type=click.IntRange(0), help="The most to ask.")
@click.option("--top", default=5, type=click.IntRange(1), help="How many of the best to show.")
@set_option
def choose(cwd: Path, questions: int, top: int, overrides: Json) -> None:
    """Learn what you prefer, by asking you to compare items.

    The items come from elicitation.items. Answers are saved, and the next call goes on from them.
    """
    numbers = count(1)

    def ask(first: Json, second: Json) -> str:
        with redirect_stdout(sys.stderr):
            say(f"\nQuestion {next(numbers)}", "bold reverse")
            table(["", ">A", ">B"], _side_by_side([first, second]))
        while True:
            click.echo("Which do you prefer? [a], [b], [s]kip or [q]uit: ", nl=False, err=True)
            if answer := _KEYS.get((sys.stdin.readline() or "q").strip().lower()[:1]):
                return answer

    report(Project(cwd).choose(ask, questions=questions, top=top, overrides=overrides), _show)


@command
@click.argument("name")
@click.option("--server", metavar="HOST:PORT", help="Default: federated_reward.address.")
def site(cwd: Path, name: str, server: str | None) -> None:
    """Join a federated run as the site NAME, until the server finishes."""
    result = Project(cwd).site(name, server=server)
    message = "The site {site} trained on {cases:,} cases for {rounds} rounds.".format(**result)
    report(result, message)


def _show(result: Json) -> None:
    if best := result["best"]:
        say(f"\nThe best items, after {result['answers']:,} answers", "bold")
        utilities = ["utility", *("{utility:.1f} ± {spread:.1f}".format(**pick) for pick in best)]
        rows = _side_by_side([pick["item"] for pick in best])
        table(["", *(f">{rank}" for rank in range(1, len(best) + 1))], [*rows, utilities])
    leanings = [
        f"{printable(name, 40)} {'higher' if slope > 0 else 'lower'}"
        for name, slope in result["leanings"].items()
        if slope
    ]
    if leanings:
        say(f"You seem to want {', '.join(leanings[:3])}. `headwater run` registers this utility.")


def _side_by_side(items: list[Json]) -> list[list[str]]:
    return [[printable(name, 40), *(_short(item[name]) for item in items)] for name in items[0]]


def _short(value: str | None) -> str:
    """Round a long decimal. Any other value is shown unchanged, as it may be an id."""
    whole, _, fraction = (value or "").partition(".")
    is_long = whole.lstrip("-").isdecimal() and fraction.isdecimal() and len(fraction) > 4
    return f"{float(value or 0):.6g}" if is_long else printable(value or "", 40)
