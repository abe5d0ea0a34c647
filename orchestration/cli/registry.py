"""The commands on the registry and the store."""

from collections import Counter
from pathlib import Path

import click
from rich.filesize import decimal

from headwater.audit.reports.terminal import Json, say, table
from headwater.orchestration.cli.options import json_option, report
from headwater.orchestration.project import Project

_KINDS = {
    "rows": "data versions",
    "weights": "checkpoints",
    "documents": "reports",
    "snapshots": "readings of source files",
    "parts": "shards' weights",
    "tables": "working tables",
}


@click.command()
@click.argument("model", default="policy")
@click.option("--reason", required=True, help="Why. It is kept for good, so name nobody.")
@json_option
@click.pass_obj
def promote(here: Path, model: str, reason: str) -> None:
    """Make a model the champion, whatever the gate said. A tainted one is refused.

    MODEL is policy or reward_model, for its candidate, or NAME/N for any registered version.
    """
    report(Project(here).promote(model, reason=reason), _show_champion)


@click.command()
@click.argument("model", default="policy")
@click.option("--reason", help="Why. It is kept for good, so name nobody.")
@json_option
@click.pass_obj
def rollback(here: Path, model: str, reason: str | None) -> None:
    """Restore the previous champion of policy or reward_model. A tainted one is refused."""
    report(Project(here).rollback(model, reason=reason), _show_champion)


@click.command()
@click.option(
    "--keep",
    type=click.IntRange(0),
    metavar="N",
    help="Also delete registry versions without an alias, but for each model's N newest.",
)
@click.option("--dry-run", is_flag=True, help="Show what it would free, and change nothing.")
@json_option
@click.pass_obj
def gc(here: Path, keep: int | None, dry_run: bool) -> None:
    """Free stored objects that are neither current nor behind a registered model."""
    report(Project(here).gc(keep=keep, dry_run=dry_run), _show_freed)


def _show_champion(result: Json) -> None:
    say(
        "{name} version {champion} is now the champion. Restart whatever serves it.".format(
            **result
        )
    )


def _show_freed(result: Json) -> None:
    counts = Counter(_KINDS[own["kind"]] for own in result["objects"])
    counts.update("registry versions" for _ in result["registry"])
    if not (counts or result["bytes"]):
        say("Nothing is unreferenced. --keep N also lets old registry versions go.")
        return
    table([], ([count, kind] for kind, count in counts.items()))
    say(f"{'Would free' if result['dry_run'] else 'Freed'} {decimal(result['bytes'])}.")
