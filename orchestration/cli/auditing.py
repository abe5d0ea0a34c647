"""The commands that answer an auditor."""

import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from headwater.audit.reports.terminal import Json, printable, say, table
from headwater.orchestration.cli.options import json_option, report
from headwater.orchestration.project import Project

_MOST_ROWS = 200


@click.command()
@click.argument("folder", metavar="DIR")
@click.option(
    "--send", metavar="URL", help="Also post the lineage events to this OpenLineage server."
)
@json_option
@click.pass_obj
def audit(here: Path, folder: str, send: str | None) -> None:
    """Write the audit pack: a page to read, the records, the standard exports and their hashes."""
    with redirect_stdout(sys.stderr):
        result = Project(here).audit(here / Path(folder).expanduser(), send=send)
    report(result, _show_pack)
    if result["problems"]:
        sys.exit(1)


@click.command()
@click.argument("first", metavar="VERSION")
@click.argument("second", metavar="[VERSION]", required=False)
@json_option
@click.pass_obj
def diff(here: Path, first: str, second: str | None) -> None:
    """Compare two versions of data or two models, or else one with the version before it.

    A version is an asset, eight or more digits of a hash, NAME@ALIAS or NAME/N.
    """
    report(Project(here).diff(first, second), _show_differences)


@click.command()
@click.argument("query", required=False)
@json_option
@click.pass_obj
def sql(here: Path, query: str | None) -> None:
    """Query the lineage marts in DuckDB's SQL. Without a query, list them."""
    with redirect_stdout(sys.stderr):
        rows = Project(here).sql(query)
    report(rows, _show_marts if query is None else _show_rows)


def _show_pack(result: Json) -> None:
    say(f"Wrote {len(result['files'])} files. Start with {result['index']}")
    say(f"Signed with the public key {result['public_key']}")
    if gaps := result["not_declared"]:
        say(f"Not declared: {', '.join(gaps)}. Fill them in under [declarations].", "yellow")
    for problem in result["problems"]:
        say(problem, "red")


def _show_differences(found: Json) -> None:
    def counts(name: str) -> str:
        return ", ".join(f"{count:,} {what}" for what, count in found[name].items())

    old, new = ("{asset} {version:.12} ({built})".format(**found[end]) for end in ("old", "new"))
    say(f"From {old} to {new}\n", "bold")
    table(
        ["Rows", ">Count", "Of which"],
        [
            ["added", len(found["added"]), counts("added_by_source")],
            ["removed", len(found["removed"]), counts("removed_by_reason")],
            ["changed", len(found["changed"]), counts("changed_by_column")],
            ["the same", found["unchanged"], ""],
        ],
    )
    for name, header in {"settings": "Setting", "metrics": "Metric"}.items():
        if found[name]:
            rows = ([key, *(_cell(v, 24) for v in values)] for key, values in found[name].items())
            table([header, "Was", "Is"], rows)
    if found["code_changed"]:
        say("Headwater's code for this asset also differs.")


def _show_marts(marts: Sequence[Json]) -> None:
    for mart in marts:
        say(mart["table"], "bold")
        say(f"  {mart['holds']}\n  {', '.join(mart['columns'])}")


def _show_rows(rows: Sequence[Json]) -> None:
    if rows:
        headers = [">" * (type(v) in (int, float)) + name for name, v in rows[0].items()]
        table(headers, (map(_cell, row.values()) for row in rows[:_MOST_ROWS]))
    more = " --json gives them all." * (len(rows) > _MOST_ROWS)
    say(f"{len(rows):,} row{'s' * (len(rows) != 1)}.{more}")


def _cell(value: Any, width: int = 130) -> str:
    if isinstance(value, float):
        return f"{value:,.6g}"
    return printable(
        "" if value is None else value if isinstance(value, str) else json.dumps(value), width
    )
