"""The commands `import`, `promote`, `rollback` and `gc`."""

import sys
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path

import click
from rich.filesize import decimal

from headwater.audit.reports.terminal import Json, say, table
from headwater.orchestration.cli.options import command, input_path, report, set_option
from headwater.orchestration.project import Project

_KINDS = {
    "rows": "data versions",
    "weights": "checkpoints",
    "documents": "reports",
    "snapshots": "readings of source files",
    "parts": "shards' weights",
    "tables": "working tables",
}


@command
@click.argument("folder", required=False)
@click.option("--trained-on", metavar="EXPORT", help="The file that `headwater export` wrote.")
@click.option("--stop", is_flag=True, help="Import nothing, and let runs train the policy again.")
@set_option
def import_(
    cwd: Path, folder: str | None, trained_on: str | None, stop: bool, overrides: Json
) -> None:
    """Make a checkpoint from another trainer the current policy.

    FOLDER holds a LoRA adapter or a whole model, tuned from policy.model. Runs then judge and
    release it, and train no policy until `import --stop`.
    """
    if stop and not (folder or trained_on):
        report(Project(cwd).stop_importing(), "The next run trains the policy again.")
        return
    if stop or not (folder and trained_on):
        raise click.UsageError("Give a FOLDER with --trained-on, or --stop alone.")
    checkpoint, export = input_path(cwd, folder), input_path(cwd, trained_on)
    with redirect_stdout(sys.stderr):
        result = Project(cwd).import_policy(checkpoint, trained_on=export, overrides=overrides)
    report(result, f"Imported policy {result['version'][:12]}. To judge it: headwater run")


@command
@click.argument("model", default="policy")
@click.option("--reason", required=True, help="Why. It is kept for good, so leave out names.")
def promote(cwd: Path, model: str, reason: str) -> None:
    """Make a model the champion, overriding the gate.

    MODEL is policy or reward_model, meaning its candidate, or NAME/N for any registered version. A
    tainted model, which learned from rows that may no longer be used, is refused.
    """
    report(Project(cwd).promote(model, reason=reason), _show_champion)


@command
@click.argument("model", default="policy")
@click.option("--reason", help="Why. It is kept for good, so leave out names.")
def rollback(cwd: Path, model: str, reason: str | None) -> None:
    """Restore the previous champion of policy or reward_model, unless it is tainted."""
    report(Project(cwd).rollback(model, reason=reason), _show_champion)


@command
@click.option(
    "--keep",
    type=click.IntRange(0),
    metavar="N",
    help="Also delete registry versions without an alias, except each model's N newest.",
)
@click.option("--dry-run", is_flag=True, help="Show what would be deleted, and change nothing.")
def gc(cwd: Path, keep: int | None, dry_run: bool) -> None:
    """Delete stored objects that no current asset or registered model needs."""
    report(Project(cwd).gc(keep=keep, dry_run=dry_run), _show_freed)


def _show_champion(result: Json) -> None:
    name, version = result["name"], result["champion"]
    advice = "It is deployed." if "deployment" in result else "Restart whatever serves it."
    say(f"{name} version {version} is now the champion. {advice}")


def _show_freed(result: Json) -> None:
    counts = Counter(_KINDS[stored["kind"]] for stored in result["objects"])
    counts.update("registry versions" for _ in result["registry"])
    if not (counts or result["bytes"]):
        say("Nothing is unreferenced. --keep N also lets old registry versions go.")
        return
    table([], ([count, kind] for kind, count in counts.items()))
    say(f"{'Would free' if result['dry_run'] else 'Freed'} {decimal(result['bytes'])}.")
