"""The commands `requests`, `trace`, `erase` and `verify`."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import click

from headwater.audit.requests import TARGETS
from headwater.errors import HeadwaterError, InputError
from headwater.orchestration.cli import privacy_display as display
from headwater.orchestration.cli.options import (
    HELD,
    command,
    input_path,
    json_option,
    report,
    set_option,
)
from headwater.orchestration.project import Project

_SUBJECT_HELP = "A person's rows. Write the id as ID, SOURCE:ID, SOURCE:ROLE:ID or *:ID."


def _target_options(function: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--source", metavar="NAME", help="Every row of this source."),
        click.option("--mention", metavar="TEXT", help="Every row that contains this text."),
        click.option("--row", metavar="ID", help="One row, by its id in an export."),
        click.option("--subject", metavar="ID", help=_SUBJECT_HELP),
    ):
        function = option(function)
    return function


_reference_option = click.option(
    "--reference", help="Your ticket or case number. It is kept for good, so leave out names."
)
_received_option = click.option(
    "--received",
    type=click.DateTime(["%Y-%m-%d"]),
    metavar="YYYY-MM-DD",
    callback=lambda _context, _option, day: day and datetime.date(day),
    help="When the request arrived, which sets its deadline. Default: today.",
)


@command
@_target_options
@click.option("--model", metavar="VERSION", help="A model: an asset, a hash, NAME@ALIAS or NAME/N.")
@click.option("--export", metavar="FILE", help="Write the stored rows out, for an access request.")
@click.option("--force", is_flag=True, help="Let --export overwrite a file.")
def trace(cwd: Path, /, export: str | None, **target: Any) -> None:
    """Show what some rows reached, or what a model learned from."""
    result = Project(cwd).trace(export=export and cwd / Path(export).expanduser(), **target)
    report(result, display.show_trace if target["model"] is None else display.show_model_trace)


@command
@_target_options
@click.option("--file", metavar="FILE", help="A file of requests, one per row.")
@click.option("--request", metavar="ID", help="A request that is already recorded.")
@click.option("--expired", is_flag=True, help="Every row that is past its source's retention.")
@_reference_option
@_received_option
@click.option(
    "--method",
    metavar="retrain|unlearn",
    help="How to remove the data from the policy. Unlearning is approximate. Default: retrain.",
)
@click.option("--dry-run", is_flag=True, help="Show what would be erased, and change nothing.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask for confirmation.")
@set_option
def erase(cwd: Path, /, file: str | None, dry_run: bool, yes: bool, **options: Any) -> None:
    """Erase data, retrain without it, and issue a signed receipt.

    Every data version, model and report that the data reached is deleted. With nothing named, it
    completes every erasure request that is open or was interrupted.
    """
    launch = partial(Project(cwd).erase, file=file and input_path(cwd, file), **options)
    plan = launch(dry_run=True)
    if dry_run:
        report(plan, display.show_plan)
        return
    with redirect_stdout(sys.stderr):
        if plan["rows"] or any(request["state"] != "erased" for request in plan["requests"]):
            display.show_plan(plan)
            if not yes:
                _confirm()
        result = launch()
    report(result, display.show_receipt)
    if result["held"]:
        sys.exit(HELD)


def _confirm() -> None:
    try:
        agreed = click.confirm("Erase this? It cannot be undone.", err=True)
    except click.Abort:
        raise InputError("Nothing was changed. To erase without being asked, add --yes.") from None
    if not agreed:
        raise HeadwaterError("Nothing was changed.")


@command
@click.option("--receipt", metavar="FILE", help="Check only this receipt. No project is needed.")
@click.option("--pack", metavar="DIR", help="Check only this audit pack. No project is needed.")
@click.option(
    "--public-key", metavar="HEX", help="The key that must have signed the receipt or pack."
)
def verify(cwd: Path, receipt: str | None, pack: str | None, public_key: str | None) -> None:
    """Check the ledger, the stored objects and past erasures."""
    receipt, pack = receipt and input_path(cwd, receipt), pack and input_path(cwd, pack)
    result = Project(cwd).verify(receipt=receipt, pack=pack, public_key=public_key)
    report(result, display.show_verification)
    if not result["ok"]:
        sys.exit(1)


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def requests(context: click.Context) -> None:
    """List privacy requests and their deadlines, or open or cancel one."""
    if context.invoked_subcommand is None:
        report(Project(context.obj).requests(), display.show_requests)


@requests.command("open")
@_target_options
@click.option("--file", metavar="FILE", help="A file of requests, one per row.")
@click.option("--restrict", is_flag=True, help="Stop using the data, but prevent its deletion.")
@click.option(
    "--legal-hold",
    is_flag=False,
    flag_value="",
    metavar="[REFERENCE]",
    help="Keep using the data, and prevent its deletion.",
)
@_reference_option
@_received_option
@json_option
@click.pass_obj
def open_request(cwd: Path, /, file: str | None, legal_hold: str | None, **options: Any) -> None:
    """Stop using some data at once, or put a legal hold on it.

    Without --restrict or --legal-hold, this opens an erasure, which `headwater erase` completes.
    """
    is_hold = legal_hold is not None
    options["reference"] = options["reference"] or legal_hold
    if file:
        targets = [options.pop(target) for target in TARGETS]
        if any(targets):
            raise click.UsageError("Give either --file or one thing to cover.")
        opened = Project(cwd).open_requests(input_path(cwd, file), legal_hold=is_hold, **options)
        report(opened, display.show_requests)
        return
    request = Project(cwd).open_request(legal_hold=is_hold, **options)
    if not request["rows"]:
        advice = "If you expected some, check the id and the source's subject_field."
    elif is_hold:
        advice = f"Nothing deletes them until `headwater requests cancel {request['id']}`."
    elif options["restrict"]:
        advice = "`headwater run` retrains without them."
    else:
        advice = f"`headwater erase` completes it, and it is due on {request['deadline']}."
    rows = display.count(request["rows"], "row")
    message = f"Request {request['id']} is {request['state']}, and covers {rows}."
    report(request, message if request["state"] == "erased" else f"{message} {advice}")


@requests.command("cancel")
@click.argument("request_id", metavar="ID")
@json_option
@click.pass_obj
def cancel_request(cwd: Path, request_id: str) -> None:
    """Withdraw an open request, or lift a restriction or a hold."""
    request = Project(cwd).cancel_request(request_id)
    effect = "can be erased again" if request["action"] == "hold" else "return with the next run"
    report(request, f"Request {request_id} is cancelled. Its rows {effect}.")


@requests.command("letter")
@click.argument("request_id", metavar="ID")
@json_option
@click.pass_obj
def letter(cwd: Path, request_id: str) -> None:
    """Print a letter to send to the person, once their erasure is complete."""
    text = Project(cwd).letter(request_id)
    report(text, lambda _: click.echo(text, nl=False))


@requests.command("attest")
@click.argument("request_id", metavar="ID")
@click.option("--reason", default="", help="What was done. It is kept for good: leave out names.")
@json_option
@click.pass_obj
def attest(cwd: Path, request_id: str, reason: str) -> None:
    """Close an erasure that waits for an imported model, by declaring that model gone."""
    request = Project(cwd).attest(request_id, reason=reason)
    report(request, f"Request {request_id} is closed, on your word that the model is gone.")
