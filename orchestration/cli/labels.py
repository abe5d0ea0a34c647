"""`headwater review` and `headwater approve`."""

import sys
from collections import Counter
from pathlib import Path
from typing import Any

import click

from headwater.audit.reports.terminal import Json, say
from headwater.errors import InputError
from headwater.orchestration.cli.options import command, input_path, report, wants_json
from headwater.orchestration.project import Project

_KEYS = {"a": "a", "b": "b", "n": "neither"}
_SIDES = click.Choice(["with", "without"])
_PROMPT_SHOWN = 1500  # characters, from its end


@command
@click.option("--limit", type=click.IntRange(1), default=20, help="How many pairs to review.")
@click.option("--by", metavar="ID", help="The reviewer's id, recorded with each answer.")
@click.option("--export", metavar="FILE", help="Write the pairs to .csv, or Label Studio .json.")
@click.option("--force", is_flag=True, help="Let --export overwrite a file.")
@click.option("--import", "answers", metavar="FILE", help="Read answers from a filled-in export.")
def review(
    cwd: Path, limit: int, by: str | None, export: str | None, force: bool, answers: str | None
) -> None:
    """Review the pairs whose labels are most likely wrong.

    Each answer is saved at once, as a correction. With --json, the pairs are only listed.
    """
    project = Project(cwd)
    if answers and export:
        raise InputError("Give either --export or --import.")
    if answers:
        report(project.answer(input_path(cwd, answers), by=by), _show_counts)
        return
    path = cwd / Path(export).expanduser() if export else None
    queue = project.review(limit=limit, export=path, force=force)
    if path or wants_json():
        advice = "Fill in `better` with a, b or neither"
        if path and path.suffix.lower() == ".json":
            advice = f"Import it into Label Studio, with the interface in {path.stem}.xml"
        then = "`headwater review --import FILE` reads the answers."
        report(queue, f"Wrote {len(queue):,} pairs to {path}. {advice}. {then}")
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
    prompt = pair["prompt"]
    if len(prompt) > _PROMPT_SHOWN:
        prompt = f"…{prompt[-_PROMPT_SHOWN:]}"
    for heading, text in {"Prompt": prompt, "A": pair["reply_a"], "B": pair["reply_b"]}.items():
        say(heading, "bold")
        say(f"{text}\n")
    while True:
        click.echo("Which is better? [a], [b], [n]either, [s]kip or [q]uit: ", nl=False)
        line = sys.stdin.readline() or "q"
        if (key := line.strip().lower()[:1]) in (*_KEYS, "s", "q"):
            return key


def _show_counts(counts: Json) -> None:
    kept, flipped, dropped = counts["keep"], counts["flip"], counts["drop"]
    say(f"\n{kept} labels confirmed, {flipped} reversed and {dropped} dropped.")
    if counts["unknown"]:
        say(f"{counts['unknown']:,} answers name no pair that is still in use.", "yellow")
    if kept or flipped or dropped:
        say("`headwater run` applies them.")


@command
@click.argument("feature", type=int)
@click.option("--name", required=True, help="A name for the rule or knob. Reuse one to renew it.")
@click.option("--prefer", type=_SIDES, help="Make a rule: the reply with, or without, it wins.")
@click.option("--weight", type=float, help="Make a knob: log-odds that the reward model adds.")
def approve(cwd: Path, /, feature: int, **options: Any) -> None:
    """Turn a preference feature into a labelling rule or a reward knob.

    FEATURE is a number from `headwater show preference_features`.
    """
    approval = Project(cwd).approve(feature, **options)
    if "weight" in approval:
        effect = f"gets {approval['weight']:+g}"
    else:
        effect = "wins" if approval["prefer"] == "with" else "loses"
    message = f"A reply that {approval['description']} now {effect}, under [{approval['setting']}]."
    report(approval, f"{message} `headwater run` applies it.")
