"""The commands that show what minimizing does."""

import json
import sys
from collections import Counter
from pathlib import Path

import click

from headwater.audit.reports.terminal import Json, printable, say, table
from headwater.orchestration.cli.display import show_disclosure
from headwater.orchestration.cli.options import json_option, located, report, set_option, wants_json
from headwater.orchestration.project import Project
from headwater.settings.loading import parse_overrides


@click.command()
@click.argument("file")
@click.option("--field", required=True, help="The field to scan. Dots reach into objects.")
@click.option("--all-types", is_flag=True, help="Also show the types that the policy retains.")
@set_option
@json_option
@click.pass_obj
def scan(here: Path, file: str, field: str, all_types: bool, assignments: tuple[str, ...]) -> None:
    """Find personal data in a file's field. It needs no project, and uses one's settings."""
    overrides, counts, rows = parse_overrides(assignments), Counter[str](), 0
    for result in Project(here).scan(
        located(here, file), field=field, all_types=all_types, overrides=overrides
    ):
        rows += 1
        counts.update(span["type"] for span in result["spans"])
        if wants_json():
            click.echo(json.dumps(result))
            continue
        for span in result["spans"]:
            place = "{line}:{start}-{end}".format(**result, **span)
            click.echo(
                f"{place:<16} {span['type']:<14} {span['action']:<9} {printable(span['text'])}"
            )
        if "problem" in result:
            click.echo("{line:<16} not scanned: {problem}".format(**result))
    found = ", ".join(f"{count:,} {name}" for name, count in counts.most_common())
    click.echo(f"Found {found or 'nothing'} in {rows:,} rows.", err=wants_json())


@click.command()
@click.argument("prompt")
@click.option("--answer", help="A gold answer that the model must still give.")
@click.option(
    "--choice", "choices", multiple=True, help="One of the options that --answer is among."
)
@click.option("--reply", help="A reply that must stay about as likely.")
@click.option("--model", help="The model that answers, in place of minimize.search.model.")
@set_option
@json_option
@click.pass_obj
def minimize(
    here: Path,
    prompt: str,
    answer: str | None,
    choices: tuple[str, ...],
    reply: str | None,
    model: str | None,
    assignments: tuple[str, ...],
) -> None:
    """Find the least that one prompt must disclose. It needs no project.

    Without --answer or --reply, a judge compares answers. A PROMPT of - is standard input.
    """
    overrides = parse_overrides(assignments) | ({"minimize.search.model": model} if model else {})
    prompt = sys.stdin.read() if prompt == "-" else prompt
    result = Project(here).minimize(
        prompt, answer=answer, choices=choices, reply=reply, overrides=overrides
    )
    report(result, _show_minimized)


def _show_minimized(result: Json) -> None:
    say(f"{result['prompt']}\n", "bold")
    if result["values"]:
        table(
            ["Type", "Value", "Action", "Becomes"],
            (
                [v["type"], printable(v["text"]), v["action"], v["replacement"]]
                for v in result["values"]
            ),
        )
    show_disclosure(result["disclosure"])
