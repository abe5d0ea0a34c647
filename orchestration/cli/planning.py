"""The commands that come before a run: `plan` and `sweep`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path

import click

from headwater.audit.reports.terminal import Json, interval, say, table
from headwater.orchestration.cli.display import show_row_counts
from headwater.orchestration.cli.options import command, report, set_option
from headwater.orchestration.project import Project
from headwater.progress import duration
from headwater.settings.loading import format_overrides, parse_variations


@command
@click.argument("assets", metavar="[ASSET]...", nargs=-1)
@set_option
def plan(cwd: Path, assets: tuple[str, ...], overrides: Json) -> None:
    """Say what a run would train on, and what it would cost.

    It builds the data stages and times the models on this machine. It trains nothing.
    """
    with redirect_stdout(sys.stderr):
        result = Project(cwd).plan(*assets, overrides=overrides)
    report(result, _show_plan)


@command
@click.option(
    "--vary",
    multiple=True,
    required=True,
    metavar="KEY=A,B",
    help="A setting of a model, or a source's weight, with the values to try.",
)
@set_option
def sweep(cwd: Path, vary: tuple[str, ...], overrides: Json) -> None:
    """Try settings on a validation split that the gate never sees.

    Every combination of the values is a trial. Each is an MLflow run, and none is registered.
    """
    with redirect_stdout(sys.stderr):
        result = Project(cwd).sweep(parse_variations(vary), overrides=overrides)
    report(result, _show_trials)


def _show_plan(result: Json) -> None:
    say()
    if counted := [asset for asset in result["data"].values() if "rows" in asset]:
        show_row_counts(counted)
    due = [step for step in result["steps"] if step["runs"]]
    if due:
        rows = ([step["asset"], step["reason"], duration(step["seconds"])] for step in due)
        table(["To build", "Why", ">Time"], [*rows, ["in all", "", duration(result["seconds"])]])
    else:
        say("Everything is up to date, so a run would build nothing.\n")
    for line in result.get("summary", ()):
        say(line)
    for warning in result["warnings"]:
        say(warning, "yellow")


def _show_trials(result: Json) -> None:
    say()
    for model, best in result["best"].items():
        trials = [trial for trial in result["trials"] if trial["model"] == model]
        rows = (
            [
                *map(str, t["values"].values()),
                interval(t["metrics"], "accuracy"),
                interval(t["metrics"], "auc"),
            ]
            for t in trials
        )
        say(f"{model}, on {trials[0]['metrics']['pairs']:,.0f} validation comparisons", "bold")
        table([*best, "Accuracy (95%)", "AUC (95%)"], rows)
        say(f"Best: {', '.join(format_overrides(best))}. To use that, put it in headwater.toml.\n")
