"""The `headwater` command. Each command calls the `Project` method of the same name."""

import logging
import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from headwater import __version__
from headwater.audit.reports.terminal import HarmlessFormatter, harmless, say
from headwater.errors import without_text
from headwater.orchestration.cli import display
from headwater.orchestration.cli.auditing import audit, diff, sql
from headwater.orchestration.cli.chat import chat
from headwater.orchestration.cli.labels import approve, review
from headwater.orchestration.cli.minimizing import minimize, scan
from headwater.orchestration.cli.options import (
    HELD,
    json_option,
    located,
    report,
    set_option,
    wants_json,
)
from headwater.orchestration.cli.preview import show_preview
from headwater.orchestration.cli.privacy import erase, requests, trace, verify
from headwater.orchestration.cli.privacy_display import show_receipt, show_trace
from headwater.orchestration.cli.registry import gc, promote, rollback
from headwater.orchestration.cli.scoring import choose, site
from headwater.orchestration.project import Project
from headwater.progress import log
from headwater.settings.loading import FILE_NAME, parse_overrides

_LEAVER = "customer-7"
_SUGGESTIONS = {
    "verify": "recheck the ledger, the store and that erasure",
    "trace --model champion": "the sources and people behind the policy",
    "audit evidence": "the audit pack, with a page to read",
    "show filtered --decisions": "why each row was dropped",
    "export relabelled clean.jsonl": "the data that the models learned from",
    "ui": "the graph in Dagster, the models in MLflow",
}


class _Commands(click.Group):
    """Escapes click's usage errors, which quote arguments such as a file's name."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            if (message := error.format_message()) == harmless(message):
                raise
            raise click.UsageError(harmless(message), error.ctx) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("-C", "folder", metavar="DIR", help="Run as if started in DIR.")
@json_option
@click.version_option(__version__)
def cli(folder: str | None) -> None:
    """Turn raw feedback on a language model into a registered model.

    Exit status: 0 done, 1 a step or a check failed, 2 bad input or settings, 3 the run finished and
    the gate held the release.
    """
    click.get_current_context().obj = Path(folder or ".")


@cli.command()
@click.argument("folder", metavar="[DIR]", default="headwater-demo")
@set_option
@json_option
@click.pass_obj
def demo(here: Path, folder: str, assignments: tuple[str, ...]) -> None:
    """Run the whole pipeline on generated feedback, and then erase one person from it."""
    project, overrides = Project.demo(here / folder), parse_overrides(assignments)
    log.info(f"The demo's feedback is generated, with planted faults. It is in {project.folder}.")
    with redirect_stdout(sys.stderr):
        result = project.run(overrides=overrides)
    if not wants_json():
        display.show_run(result)
        say(f"Now {_LEAVER} asks to be forgotten. This is what holds their data:", "bold")
        show_trace(project.trace(subject=_LEAVER))
    with redirect_stdout(sys.stderr):
        erasure = project.erase(subject=_LEAVER, overrides=overrides)

    def show(_: object) -> None:
        show_receipt(erasure)
        say("\nTry next:", "bold")
        for arguments, effect in _SUGGESTIONS.items():
            command = f"headwater -C {shlex.quote(str(here / folder))} {arguments:<31}"
            say(f"  {command} # {effect}")

    report(result | {"erasure": erasure}, show)
    if result["held"] or erasure["held"]:
        sys.exit(HELD)


@cli.command()
@click.argument("folder", metavar="[DIR]", default=".")
@click.option("--name", help="The models' name in the registry. By default, the folder's.")
@json_option
@click.pass_obj
def init(here: Path, folder: str, name: str | None) -> None:
    """Start a project, with commented settings and a .gitignore for its data."""
    path = Project.init(here / folder, name=name).folder / FILE_NAME
    message = f"Wrote {path}. Next, declare feedback: headwater add FILE --name NAME"
    report({"path": str(path)}, lambda _: say(message))


@cli.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--name", required=True, help="The source's name.")
@click.option("--format", help="The layout, to override detection.")
@click.option("--subject-field", help="The field that says whose conversation it is.")
@click.option("--annotator-field", help="The field that says who gave the label.")
@click.option("--time-field", help="The field that holds the row's time.")
@click.option("--licence", help="The licence under which you hold the data.")
@click.option("--legal-basis", help="Your legal basis for processing it.")
@click.option("--purpose", help="What it was collected for.")
@click.option("--retention-days", type=int, help="Stop using rows older than this.")
@json_option
@click.pass_obj
def add(here: Path, /, files: tuple[str, ...], name: str, **options: Any) -> None:
    """Declare files, folders or quoted patterns as a source."""
    paths = [located(here, file) for file in files]
    Project(here).add(*paths, name=name, **{k: v for k, v in options.items() if v is not None})
    report({"source": name}, lambda _: say(f"Declared the source {name}. Next: headwater run"))


@cli.command()
@click.argument("file")
@click.option("--all", "everything", is_flag=True, help="Show every record, not the first five.")
@click.option("--source", metavar="NAME", help="Read it with this source's settings.")
@click.option(
    "--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Try a source's setting."
)
@json_option
@click.pass_obj
def preview(
    here: Path, file: str, everything: bool, source: str | None, assignments: tuple[str, ...]
) -> None:
    """Show how a file is read. It needs no project."""
    path = file if (here / file).exists() else located(here, file)
    results = Project(here).preview(path, source=source, settings=parse_overrides(assignments))
    show_preview(results, everything, as_json=wants_json())


@cli.command()
@click.argument("assets", metavar="[ASSET]...", nargs=-1)
@set_option
@json_option
@click.pass_obj
def run(here: Path, assets: tuple[str, ...], assignments: tuple[str, ...]) -> None:
    """Materialize assets and whatever they need; by default, release and any studies."""
    with redirect_stdout(sys.stderr):  # whatever a library prints is not the result
        result = Project(here).run(*assets, overrides=parse_overrides(assignments))
    report(result, display.show_run)
    if result["held"]:
        sys.exit(HELD)


@cli.command()
@json_option
@click.pass_obj
def status(here: Path) -> None:
    """Say what is fresh, stale, blocked or awaiting erasure."""
    report(Project(here).status(), display.show_status)


@cli.command()
@click.argument("asset")
@click.option("--decisions", is_flag=True, help="List the rows it dropped, merged or changed.")
@click.option("--latest", is_flag=True, help="Take the newest version, even if it failed a check.")
@json_option
@click.pass_obj
def show(here: Path, asset: str, decisions: bool, latest: bool) -> None:
    """Describe an asset's current version."""
    if decisions:
        report(Project(here).decisions(asset, latest=latest), display.show_decisions)
    else:
        report(Project(here).show(asset, latest=latest), display.show_asset)


@cli.command()
@click.argument("asset")
@click.argument("file")
@click.option(
    "--format",
    type=click.Choice(["trl", "openai", "sharegpt", "parquet", "csv"]),
    help="By default the file's ending decides, or else TRL's conversational JSON Lines.",
)
@click.option("--force", is_flag=True, help="Overwrite what is there, unless the project reads it.")
@json_option
@click.pass_obj
def export(here: Path, asset: str, file: str, format: str | None, force: bool) -> None:
    """Write a data asset's rows to a file, or a policy to a folder with its adapter merged in.

    `policy` is the champion. Name another version like `policy@candidate` or `policy/3`.
    """
    path = (here / Path(file).expanduser()).absolute()
    rows = Project(here).export(asset, path, format=format, force=force)
    what = "the merged model" if path.is_dir() else f"{rows:,} rows"
    report({"path": str(path), "rows": rows}, lambda _: say(f"Wrote {what} to {path}."))


@cli.command()
@click.option("--port", type=click.IntRange(1, 65535), default=3000, help="Dagster's port.")
@click.option("--mlflow-port", type=click.IntRange(1, 65535), default=5000, help="MLflow's port.")
@click.pass_obj
def ui(here: Path, port: int, mlflow_port: int) -> None:
    """Start Dagster, its daemon and MLflow on this machine, and print the link that opens them.

    Nothing is served without the link's token, which HEADWATER_CONSOLE_TOKEN can set.
    """
    Project(here).ui(port=port, mlflow_port=mlflow_port)


for command in (
    *(minimize, scan, approve, review),
    *(chat, promote, rollback, gc),
    *(choose, site),
    *(requests, trace, erase),
    *(audit, diff, sql, verify),
):
    cli.add_command(command)


def main() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(HarmlessFormatter())
    log.addHandler(handler)
    log.propagate = False
    logging.getLogger().addHandler(logging.NullHandler())  # Dagster logs every retry there
    try:
        cli()
    except Exception as error:
        failure = without_text(error, "The command")
        click.echo(harmless(f"Error: {failure}"), err=True)
        sys.exit(failure.exit_status)
