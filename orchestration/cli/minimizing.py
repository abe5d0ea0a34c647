"""The commands `scan` and `minimize`, and the view of what a run replaced."""

import json
import os
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import click

from headwater.audit.reports.terminal import Json, printable, say, table
from headwater.orchestration.cli.display import show_disclosure
from headwater.orchestration.cli.options import (
    command,
    input_path,
    report,
    set_option,
    wants_json,
)
from headwater.orchestration.project import Project

_FAULTS = {"remove": "missed", "keep": "wrongly changed"}


@command
@click.argument("file")
@click.option("--field", required=True, help="The field to scan. Use dots for a nested one.")
@click.option("--all-types", is_flag=True, help="Also show the types that the policy retains.")
@set_option
def scan(cwd: Path, /, file: str, **options: Any) -> None:
    """Find personal data in one field of a file.

    No project is needed. Inside one, its settings are used. If rows list values under `remove` or
    `keep`, the detector is scored on those.
    """
    counts, marks, rows = Counter[str](), Counter[tuple[str, bool | None]](), 0
    for result in Project(cwd).scan(input_path(cwd, file), **options):
        rows += 1
        counts.update(span["type"] for span in result["spans"])
        marks.update((mark["mark"], mark["met"]) for mark in result.get("marks", ()))
        if wants_json():
            click.echo(json.dumps(result))
            continue
        for span in result["spans"]:
            position = "{line}:{start}-{end}".format(**result, **span)
            text = printable(span["text"])
            click.echo(f"{position:<16} {span['type']:<14} {span['action']:<9} {text}")
        if "problem" in result:
            click.echo("{line:<16} not scanned: {problem}".format(**result))
        if "unread_language" in result:
            click.echo(
                "{line:<16} a run would set it aside: no tagger reads {unread_language}".format(
                    **result
                )
            )
        for mark in result.get("marks", ()):
            if not mark["met"]:
                fault = "not in the text" if mark["met"] is None else _FAULTS[mark["mark"]]
                click.echo(f"{result['line']:<16} {fault:<24} {printable(mark['text'])}")
    summary = ", ".join(f"{count:,} {name}" for name, count in counts.most_common())
    click.echo(f"Found {summary or 'nothing'} in {rows:,} rows.", err=wants_json())
    for mark, verb in {"remove": "Removed", "keep": "Kept"}.items():
        if total := marks[mark, True] + marks[mark, False]:
            share = f"{marks[mark, True]:,} of the {total:,} values to {mark}"
            click.echo(f"{verb} {share} ({marks[mark, True] / total:.1%}).", err=wants_json())


@command
@click.argument("prompt")
@click.option("--answer", help="The correct answer, which the model must still give.")
@click.option("--choice", "choices", multiple=True, help="A multiple-choice option. Repeat it.")
@click.option("--reply", help="A reply that the model must still find about as likely.")
@click.option("--model", help="The model that answers. Default: minimize.search.model.")
@set_option
def minimize(cwd: Path, /, prompt: str, model: str | None, **options: Any) -> None:
    """Find the least that one prompt must disclose to be answered.

    Without --answer or --reply, a judge model compares the answers. If PROMPT is -, it is read from
    standard input. No project is needed.
    """
    if model:
        options["overrides"]["minimize.search.model"] = model
    prompt = sys.stdin.read() if prompt == "-" else prompt
    report(Project(cwd).minimize(prompt, **options), _show_minimized)


def _show_minimized(result: Json) -> None:
    say(f"{result['prompt']}\n", "bold")
    if values := result["values"]:
        rows = ([v["type"], printable(v["text"]), v["action"], v["replacement"]] for v in values)
        table(["Type", "Value", "Action", "Becomes"], rows)
    show_disclosure(result["disclosure"])


def show_replacements(result: Json) -> None:
    for row in result["rows"]:
        say(f"Row {row['id']}", "bold")
        for text in row["texts"][:3]:
            same = len(os.path.commonprefix([text["before"], text["after"]]))
            start = max(0, same - 30)
            for when in ("before", "after"):
                say(f"  {when:<7}{printable(text[when][start : start + 90])}")
    table(["Replaced most", ">Rows"], ([printable(t["term"]), t["rows"]] for t in result["terms"]))
    say(
        f"Compared {result['compared']:,} of {result['changed']:,} changed rows."
        " To keep a term, add it to minimize.allow."
    )
