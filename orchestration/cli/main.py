"""The `headwater` command. Each command calls the `Project` method of the same name."""

import atexit
import gc as collector
import json
import logging
import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from headwater import __version__
from headwater.assets.exporting import STAMP
from headwater.audit.reports.terminal import HarmlessFormatter, Json, harmless, say
from headwater.errors import without_text
from headwater.orchestration.cli import display
from headwater.orchestration.cli.auditing import audit, diff, sql
from headwater.orchestration.cli.changes import changes
from headwater.orchestration.cli.chat import chat, serve
from headwater.orchestration.cli.labels import approve, review
from headwater.orchestration.cli.minimizing import minimize, scan, show_replacements
from headwater.orchestration.cli.options import (
    HELD,
    command,
    input_path,
    json_option,
    overrides_option,
    report,
    set_option,
    wants_json,
)
from headwater.orchestration.cli.planning import plan, sweep
from headwater.orchestration.cli.preview import show_preview
from headwater.orchestration.cli.privacy import erase, requests, trace, verify
from headwater.orchestration.cli.privacy_display import show_receipt, show_trace
from headwater.orchestration.cli.registry import gc, import_, promote, rollback
from headwater.orchestration.cli.scoring import choose, site
from headwater.orchestration.cli.servers import console, ui
from headwater.orchestration.project import Project
from headwater.progress import log
from headwater.settings.loading import FILE_NAME

_LEAVER = "customer-7"
_SUGGESTIONS = {
    "verify": "recheck the ledger, the store and that erasure",
    "trace --model champion": "the sources and people behind the policy",
    "audit evidence": "the audit pack, with a page to read",
    "show filtered --decisions": "why each row was dropped",
    "export relabelled clean.jsonl": "the data that the models learned from",
    "ui": "the console, the graph in Dagster, the models in MLflow",
}


class _Commands(click.Group):
    """A group that escapes control characters in usage errors, which quote the arguments."""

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

    The exit status is 0 on success, 1 if a step or a check failed, 2 for bad input or settings, and
    3 if the run finished but the gate did not promote the new model.
    """
    click.get_current_context().obj = Path(folder or ".")


@command
@click.argument("folder", metavar="[DIR]", default="headwater-demo")
@set_option
def demo(cwd: Path, folder: str, overrides: Json) -> None:
    """Run the pipeline on generated feedback, then erase one person."""
    project = Project.demo(cwd / folder)
    log.info(f"The demo's feedback is generated, with planted faults. It is in {project.folder}.")
    with redirect_stdout(sys.stderr):
        result = project.run(overrides=overrides)
    if not wants_json():
        display.show_run(result)
        say(f"Now {_LEAVER} asks to be forgotten. This is what holds their data:", "bold")
        show_trace(project.trace(subject=_LEAVER))
    with redirect_stdout(sys.stderr):
        erasure = project.erase(subject=_LEAVER, overrides=overrides)

    def show_erasure(_: object) -> None:
        show_receipt(erasure)
        say("\nTry next:", "bold")
        for arguments, effect in _SUGGESTIONS.items():
            say(f"  headwater -C {shlex.quote(str(cwd / folder))} {arguments:<31} # {effect}")

    report(result | {"erasure": erasure}, show_erasure)
    if result["held"] or erasure["held"]:
        sys.exit(HELD)


@command
@click.argument("folder", metavar="[DIR]", default=".")
@click.option("--name", help="The prefix of registered models. Default: the folder's name.")
def init(cwd: Path, folder: str, name: str | None) -> None:
    """Create a project, with commented settings and a .gitignore."""
    path = Project.init(cwd / folder, name=name).folder / FILE_NAME
    message = f"Wrote {path}. Next, declare feedback: headwater add FILE --name NAME"
    report({"path": str(path)}, message)


@command
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--name", required=True, help="The source's name.")
@click.option("--format", help="The layout of the rows. Default: detected from the file.")
@click.option("--subject-field", help="The field with the id of the person in the conversation.")
@click.option("--annotator-field", help="The field with the id of the person who gave the label.")
@click.option("--time-field", help="The field that holds the row's time.")
@click.option(
    "--key-field", help="The field with a record's stable id. A later record replaces it."
)
@click.option("--consent-field", help="The field that must be true for a row to be used.")
@click.option(
    "--query", help="For a database, the SQL that selects the rows. For MLflow, the experiment."
)
@click.option(
    "--cursor-field", help="A column that grows when a row changes, to fetch only new rows."
)
@click.option("--licence", help="The licence under which you hold the data.")
@click.option("--legal-basis", help="Your legal basis for processing the data.")
@click.option("--purpose", help="What the data was collected for.")
@click.option("--retention-days", type=int, help="Stop using rows older than this many days.")
def add(cwd: Path, /, files: tuple[str, ...], name: str, **options: Any) -> None:
    """Add feedback to the project as a source.

    FILE may be a folder, a quoted pattern, or the address of a bucket or a database. In a terminal,
    it asks about anything in the data that could be read in two ways.
    """
    paths = [input_path(cwd, file) for file in files]
    Project(cwd).add(*paths, name=name, **{k: v for k, v in options.items() if v is not None})
    if sys.stdin.isatty() and not wants_json():
        from headwater.orchestration.cli.questions import settle_questions

        settle_questions(Project(cwd).folder, name)
    report({"source": name}, f"Declared the source {name}. Next: headwater run")


@command
@click.argument("file")
@click.option("--all", "everything", is_flag=True, help="Show every record, not the first five.")
@click.option("--source", metavar="NAME", help="Read the file with this source's settings.")
@overrides_option("KEY=VALUE", "Try a source setting, such as fields.prompt=Ask.")
def preview(cwd: Path, file: str, everything: bool, source: str | None, overrides: Json) -> None:
    """Show how a file would be read. No project is needed."""
    path = file if (cwd / file).exists() else input_path(cwd, file)
    results = Project(cwd).preview(path, source=source, settings=overrides)
    show_preview(results, everything, as_json=wants_json())


@command
@click.argument("assets", metavar="[ASSET]...", nargs=-1)
@set_option
def run(cwd: Path, assets: tuple[str, ...], overrides: Json) -> None:
    """Build the assets that are out of date.

    Each ASSET is built along with its inputs. By default, that is `release` and any studies.
    """
    with redirect_stdout(sys.stderr):  # whatever a library prints is not the result
        result = Project(cwd).run(*assets, overrides=overrides)
    report(result, display.show_run)
    if result["held"]:
        sys.exit(HELD)


@command
def status(cwd: Path) -> None:
    """Show which assets are out of date, and any open requests."""
    report(Project(cwd).status(), display.show_status)


@command
@click.argument("asset")
@click.option("--decisions", is_flag=True, help="List the rows it dropped, merged or changed.")
@click.option("--replacements", is_flag=True, help="Of minimized: show rows before and after.")
@click.option("--latest", is_flag=True, help="Take the newest version, even if it failed a check.")
def show(cwd: Path, asset: str, decisions: bool, replacements: bool, latest: bool) -> None:
    """Describe an asset's current version."""
    if replacements:
        if asset != "minimized" or decisions:
            raise click.UsageError("Use it as `headwater show minimized --replacements`.")
        report(Project(cwd).replacements(latest=latest), show_replacements)
    elif decisions:
        report(Project(cwd).decisions(asset, latest=latest), display.show_decisions)
    else:
        report(Project(cwd).show(asset, latest=latest), display.show_asset)


@command
@click.argument("asset")
@click.argument("file")
@click.option(
    "--format",
    type=click.Choice(["trl", "openai", "sharegpt", "parquet", "csv"]),
    help="Default: chosen by the file's extension, or else trl (conversational JSON Lines).",
)
@click.option("--split", type=click.Choice(["train", "test"]), help="Default: every row.")
@click.option("--force", is_flag=True, help="Overwrite FILE, unless the project reads from it.")
def export(cwd: Path, /, asset: str, file: str, **options: Any) -> None:
    """Write an asset's rows to a file, or a model to a folder.

    A policy is written as a transformers model, with its adapter merged in, and any other model as
    the registry holds it. `policy` means the champion. Name another version like
    `policy@candidate` or `policy/3`.

    `evaluation` gives per-row scores, and `evaluation.samples` and `suites` the answers.
    """
    path = (cwd / Path(file).expanduser()).absolute()
    result: dict[str, Any] = {
        "path": str(path),
        "rows": Project(cwd).export(asset, path, **options),
    }
    what = f"{result['rows']:,} rows"
    if path.is_dir():
        stamp = json.loads((path / STAMP).read_bytes())
        result["version"], what = stamp["version"], f"{stamp['asset']} {stamp['version'][:12]}"
    report(result, f"Wrote {what} to {path}.")


for subcommand in (
    *(demo, init, add, preview, plan, sweep, run, status, show, changes, export, import_),
    *(minimize, scan, approve, review, chat, serve, promote, rollback, gc, choose, site),
    *(requests, trace, erase, audit, diff, sql, verify, ui, console),
):
    cli.add_command(subcommand)


def main() -> None:
    # Python would spend seconds in searching the libraries for garbage, as they load and at exit.
    collector.set_threshold(100_000)
    atexit.register(collector.freeze)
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
