"""`headwater review` and `headwater approve`."""

import sys
from collections import Counter
from pathlib import Path
from typing import Any

import click

from headwater.audit.reports.terminal import Json, say
from headwater.errors import InputError
from headwater.orchestration.cli.options import json_option, located, report, wants_json
from headwater.orchestration.project import Project

_KEYS = {"a": "a", "b": "b", "n": "neither"}
_PROMPT_SHOWN = 1500  # characters, from its end


@click.command()
@click.option("--limit", type=click.IntRange(1), default=20, help="How many pairs.")
@click.option("--by", metavar="ID", help="The reviewer, to record with each answer.")
@click.option("--export", metavar="FILE", help="Write them as .csv, or as .json for Label Studio.")
@click.option("--force", is_flag=True, help="Let --export overwrite a file.")
@click.option("--import", "answers", metavar="FILE", help="Read the answers from such a file.")
@json_option
@click.pass_obj
def review(
    here: Path, limit: int, by: str | None, export: str | None, force: bool, answers: str | None
) -> None:
    """Walk through the most doubtful pairs. Each answer is saved at once, as a correction.

    With --json it lists them, and asks nothing.
    """
    project = Project(here)
    if answers and export:
        raise InputError("Give either --export or --import.")
    if answers:
        report(project.answer(located(here, answers), by=by), _show_counts)
        return
    path = here / Path(export).expanduser() if export else None
    queue = project.review(limit=limit, export=path, force=force)
    if path or wants_json():
        how = "Fill in `better` with a, b or neither"
        if path and path.suffix.lower() == ".json":
            how = f"Import it into Label Studio, with the interface in {path.stem}.xml"
        then = "`headwater review --import FILE` reads the answers."
        report(queue, lambda _: say(f"Wrote {len(queue):,} pairs to {path}. {how}. {then}"))
        return
    counts = Counter[str]()
    for number, pair in enumerate(queue, start=1):
        if (key := _ask(pair, f"Pair {number} of {len(queue)}")) == "q":
            break
        if key in _KEYS:
            counts.update(project.answer({pair["id"]: _KEYS[key]}, by=by))
    _show_counts(counts) if queue else say("No pair is waiting for review.")


def _ask(pair: Json, title: str) -> str:
    say(f"\n{title}", "bold reverse")
    prompt = (
        pair["prompt"]
        if len(pair["prompt"]) <= _PROMPT_SHOWN
        else f"…{pair['prompt'][-_PROMPT_SHOWN:]}"
    )
    for heading, text in {"Prompt": prompt, "A": pair["reply_a"], "B": pair["reply_b"]}.items():
        say(heading, "bold")
        say(f"{text}\n")
    while True:
        click.echo("Which is better? [a], [b], [n]either, [s]kip or [q]uit: ", nl=False)
        line = sys.stdin.readline() or "q"
        if (key := line.strip().lower()[:1]) in (*_KEYS, "s", "q"):
            return key


def _show_counts(counts: Json) -> None:
    say(
        "\n{} labels confirmed, {} reversed and {} dropped.".format(
            *(counts[n] for n in ("keep", "flip", "drop"))
        )
    )
    if counts["unknown"]:
        say(f"{counts['unknown']:,} answers name no pair that is still in use.", "yellow")
    if counts["keep"] or counts["flip"] or counts["drop"]:
        say("`headwater run` applies them.")


@click.command()
@click.argument("feature", type=int)
@click.option(
    "--name", required=True, help="The rule's or the knob's name. One that exists is renewed."
)
@click.option(
    "--prefer", type=click.Choice(["with", "without"]), help="Make a rule: which reply wins."
)
@click.option("--weight", type=float, help="Make a knob: log-odds to add in the reward model.")
@json_option
@click.pass_obj
def approve(here: Path, /, feature: int, **options: Any) -> None:
    """Turn a feature from `show preference_features` into a rule or a knob."""
    found = Project(here).approve(feature, **options)
    effect = (
        f"gets {found['weight']:+g}"
        if "weight" in found
        else "wins"
        if found["prefer"] == "with"
        else "loses"
    )
    message = f"A reply that {found['description']} now {effect}, under [{found['setting']}]."
    report(found, lambda _: say(f"{message} `headwater run` applies it."))
