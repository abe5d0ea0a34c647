"""The privacy officer's commands."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import click

from headwater.audit.reports.terminal import say
from headwater.errors import HeadwaterError, InputError
from headwater.orchestration.cli import privacy_display as display
from headwater.orchestration.cli.options import HELD, json_option, located, report, set_option
from headwater.orchestration.project import Project
from headwater.settings.loading import parse_overrides


def _target_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--source", metavar="NAME", help="A whole source."),
        click.option("--mention", metavar="TEXT", help="Every row that holds these words."),
        click.option("--row", metavar="ID", help="A row's id, from an export."),
        click.option(
            "--subject", metavar="ID", help="A person's id: ID, SOURCE:ID, SOURCE:ROLE:ID, or *:ID."
        ),
    ):
        command = option(command)
    return command


_received_option = click.option(
    "--received",
    type=click.DateTime(["%Y-%m-%d"]),
    metavar="YYYY-MM-DD",
    callback=lambda _context, _option, day: day and datetime.date(day),
    help="When the request arrived, which sets its deadline. By default, today.",
)


@click.command()
@_target_options
@click.option(
    "--model", metavar="VERSION", help="A version's hash, an asset, NAME@ALIAS or NAME/N."
)
@click.option(
    "--export", metavar="FILE", help="Write all that is stored of them, for an access request."
)
@click.option("--force", is_flag=True, help="Overwrite that file.")
@json_option
@click.pass_obj
def trace(here: Path, /, export: str | None, **target: Any) -> None:
    """Show what some rows reached, or what a model learned from."""
    found = Project(here).trace(export=export and here / Path(export).expanduser(), **target)
    report(found, display.show_trace if target["model"] is None else display.show_model_trace)


@click.command()
@_target_options
@click.option("--file", metavar="FILE", help="A table of requests, one to a row.")
@click.option("--request", metavar="ID", help="A request that is already recorded.")
@click.option("--expired", is_flag=True, help="Every row that is past its source's retention.")
@_received_option
@click.option(
    "--method",
    metavar="retrain|unlearn",
    help="How the policy is rid of it. Unlearning is approximate. By default, retrain.",
)
@click.option("--dry-run", is_flag=True, help="Show what it would touch, and change nothing.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@set_option
@json_option
@click.pass_obj
def erase(
    here: Path,
    /,
    file: str | None,
    dry_run: bool,
    yes: bool,
    assignments: tuple[str, ...],
    **what: Any,
) -> None:
    """Erase data, retrain without it, purge what it reached, and issue a receipt.

    With nothing named, it completes every erasure request that is open or was interrupted.
    """
    path, overrides = file and located(here, file), parse_overrides(assignments)
    launch = partial(Project(here).erase, file=path, overrides=overrides, **what)
    plan = launch(dry_run=True)
    if dry_run:
        report(plan, display.show_plan)
        return
    with redirect_stdout(sys.stderr):
        is_upgrade = plan["rows"] or (what["method"] == "retrain" and plan["models"])
        if is_upgrade or any(request["state"] != "erased" for request in plan["requests"]):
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


@click.command()
@click.option(
    "--receipt", metavar="FILE", help="Check one receipt's signature. It needs no project."
)
@click.option("--pack", metavar="DIR", help="Check an audit pack's files. It needs no project.")
@click.option("--public-key", metavar="HEX", help="The key that must have signed either.")
@json_option
@click.pass_obj
def verify(here: Path, receipt: str | None, pack: str | None, public_key: str | None) -> None:
    """Recheck the ledger, the stored objects and past erasures."""
    result = Project(here).verify(
        receipt=receipt and located(here, receipt),
        pack=pack and located(here, pack),
        public_key=public_key,
    )
    report(result, display.show_verification)
    if not result["ok"]:
        sys.exit(1)


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def requests(context: click.Context) -> None:
    """List requests with their deadlines, open one, or cancel one."""
    if context.invoked_subcommand is None:
        report(Project(context.obj).requests(), display.show_requests)


@requests.command("open")
@_target_options
@click.option("--restrict", is_flag=True, help="Keep it out of use, and keep it from deletion.")
@click.option(
    "--legal-hold",
    is_flag=False,
    flag_value="",
    metavar="[REFERENCE]",
    help="Leave it in use, and keep it from deletion.",
)
@click.option("--reference", help="Your own, such as a case number. It is kept, so name nobody.")
@_received_option
@json_option
@click.pass_obj
def open_request(
    here: Path, /, legal_hold: str | None, reference: str | None, **options: Any
) -> None:
    """Keep data out of training and promotion from now on, or put a legal hold on it."""
    is_hold = legal_hold is not None
    request = Project(here).open_request(
        legal_hold=is_hold, reference=reference or legal_hold, **options
    )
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
    report(
        request, lambda _: say(message if request["state"] == "erased" else f"{message} {advice}")
    )


@requests.command("cancel")
@click.argument("request_id", metavar="ID")
@json_option
@click.pass_obj
def cancel_request(here: Path, request_id: str) -> None:
    """Withdraw an open request, or lift a restriction or a hold."""
    request = Project(here).cancel_request(request_id)
    effect = "can be erased again" if request["action"] == "hold" else "return with the next run"
    report(request, lambda _: say(f"Request {request_id} is cancelled. Its rows {effect}."))
