"""The command `changes`."""

from pathlib import Path

import click

from headwater.audit.reports.terminal import Json, say, table
from headwater.orchestration.cli.options import command, report
from headwater.orchestration.project import Project

_MAX_WEEKS = 8


@command
@click.option(
    "--page", metavar="FILE", help="Also write them as a page, with a plot of each metric."
)
@click.option("--force", is_flag=True, help="Overwrite FILE.")
def changes(cwd: Path, page: str | None, force: bool) -> None:
    """Show what the latest feedback changed, and the metrics over the weeks.

    The rows that the last run read for the first time are compared with the earlier ones.
    """
    path = cwd / Path(page).expanduser() if page else None
    report(Project(cwd).changes(page=path, force=force), _show_changes)


def _show_changes(changes: Json) -> None:
    if changes["since"]:
        say(f"Since {changes['since']}\n", "bold")
        columns = ("source", "added", "edited", "gone", "rows")
        rows = ([source[name] for name in columns] for source in changes["sources"])
        table(["Source", ">Added", ">Edited", ">Gone", ">Now"], rows)
        shifts = filter(None, [*changes["shifts"], changes["top_contributor"]])
        table(["Source", "Measure", "Share of", ">Earlier", ">New", "Release"], map(_cells, shifts))
    else:
        say("The project has had one delivery of feedback, so there is nothing to compare.\n")
    if weeks := changes["weeks"][-_MAX_WEEKS:]:
        metrics = [
            [name, *(f"{w['metrics'][name]:.3f}" if name in w["metrics"] else "" for w in weeks)]
            for name in weeks[-1]["metrics"]
        ]
        headers = ["Metric", *(f">{week['date']}" for week in weeks)]
        table(headers, [["rows", *(week["rows"] for week in weeks)], *metrics])


def _cells(shift: Json) -> list[str]:
    value = shift["value"]
    return [
        shift["source"] or "all",
        shift["measure"],
        f"the person with the most, as in row {value}" if shift["measure"] == "people" else value,
        f"{shift['before']:.0%}",
        f"{shift['now']:.0%}",
        "held" if shift["holds_release"] else "",
    ]
