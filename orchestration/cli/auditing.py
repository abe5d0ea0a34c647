"""The commands `audit`, `diff` and `sql`."""

import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from headwater.audit.reports.terminal import Json, printable, say, table
from headwater.orchestration.cli.options import command, report
from headwater.orchestration.cli.privacy_display import count
from headwater.orchestration.project import Project

_MAX_ROWS = 200


@command
@click.argument("folder", metavar="DIR")
@click.option("--send", metavar="URL", help="Also post lineage events to this OpenLineage server.")
def audit(cwd: Path, folder: str, send: str | None) -> None:
    """Write an audit pack to DIR.

    It holds a page to read, the lineage records, exports in standard formats, and their hashes.
    """
    with redirect_stdout(sys.stderr):
        result = Project(cwd).audit(cwd / Path(folder).expanduser(), send=send)
    report(result, _show_pack)
    if result["problems"]:
        sys.exit(1)


@command
@click.argument("first", metavar="VERSION")
@click.argument("second", metavar="[VERSION]", required=False)
def diff(cwd: Path, first: str, second: str | None) -> None:
    """Compare two versions of a data set, a model or the evaluation.

    A VERSION is an asset's name, eight or more digits of a hash, NAME@ALIAS or NAME/N. If only one
    is given, it is compared with the version before it.
    """
    report(Project(cwd).diff(first, second), _show_differences)


@command
@click.argument("query", required=False)
def sql(cwd: Path, query: str | None) -> None:
    """Query the lineage tables in DuckDB SQL, or list them."""
    with redirect_stdout(sys.stderr):
        rows = Project(cwd).sql(query)
    report(rows, _show_marts if query is None else _show_rows)


def _show_pack(result: Json) -> None:
    say(f"Wrote {len(result['files'])} files. Start with {result['index']}")
    say(f"Signed with the public key {result['public_key']}")
    if gaps := result["not_declared"]:
        say(f"Not declared: {', '.join(gaps)}. Fill them in under [declarations].", "yellow")
    for problem in result["problems"]:
        say(problem, "red")


def _show_differences(changes: Json) -> None:
    def counts(name: str) -> str:
        return ", ".join(f"{number:,} {what}" for what, number in changes[name].items())

    old, new = ("{asset} {version:.12} ({built})".format(**changes[end]) for end in ("old", "new"))
    say(f"From {old} to {new}\n", "bold")
    table(
        ["Rows", ">Count", "Of which"],
        [
            ["added", len(changes["added"]), counts("added_by_source")],
            ["removed", len(changes["removed"]), counts("removed_by_reason")],
            ["changed", len(changes["changed"]), counts("changed_by_column")],
            ["the same", changes["unchanged"], ""],
        ],
    )
    for name, header in {"settings": "Setting", "metrics": "Metric"}.items():
        if changes[name]:
            rows = ([key, *(_cell(v, 24) for v in values)] for key, values in changes[name].items())
            table([header, "Was", "Is"], rows)
    if changes["code_changed"]:
        say("Headwater's code for this asset also differs.")


def _show_marts(marts: Sequence[Json]) -> None:
    for mart in marts:
        say(mart["table"], "bold")
        say(f"  {mart['holds']}\n  {', '.join(mart['columns'])}")


def _show_rows(rows: Sequence[Json]) -> None:
    if rows:
        headers = [f">{name}" if type(v) in (int, float) else name for name, v in rows[0].items()]
        table(headers, (map(_cell, row.values()) for row in rows[:_MAX_ROWS]))
    more = " --json gives them all." if len(rows) > _MAX_ROWS else ""
    say(f"{count(len(rows), 'row')}.{more}")


def _cell(value: Any, width: int = 130) -> str:
    if isinstance(value, float):
        return f"{value:,.6g}"
    text = value if isinstance(value, str) else json.dumps(value)
    return "" if value is None else printable(text, width)
