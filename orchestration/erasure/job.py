"""The Dagster job `erase`. Its configuration holds request ids, and nothing personal.

Every op looks at the ledger and the store for what is left to do, so running the job again resumes.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal

import dagster as dg
from pydantic import Field

from headwater.assets.adapter.assets import forwarding_progress, tag_with_champions
from headwater.assets.adapter.names import Names
from headwater.assets.adapter.resource import ERASE_JOB, ProjectResource, as_failure
from headwater.assets.adapter.specs import StepSpecs
from headwater.assets.steps.raw import unread_files
from headwater.audit.erasure.purge import purge as purge_objects
from headwater.audit.erasure.receipt import issue_receipt
from headwater.audit.requests import draft_expiry, record
from headwater.errors import HeadwaterError, InputError, without_text
from headwater.ledger.entries import ErasureMethod
from headwater.orchestration.erasure import sequence
from headwater.orchestration.erasure.planning import plan_erasure
from headwater.orchestration.exporting import write_clean_export
from headwater.progress import duration
from headwater.steps.contract import Context
from headwater.steps.runner import Outcome

_IN_MEMORY = "headwater_memory"  # the default I/O manager would pickle to the disk
_REQUEST_ID = re.compile(r"r-[\da-f]{8}")


class Selection(dg.Config):
    requests: list[str] = Field(
        default=[],
        description="Ids from `headwater requests`, never a person's. Empty: only show the plan.",
    )
    expired: bool = Field(default=False, description="Erase the rows past their retention.")
    method: Literal["retrain", "unlearn", "as begun"] = Field(
        default="as begun",
        description="`as begun` is retrain, unless an interrupted one unlearned.",
    )


@dg.op(out=dg.Out(dg.Nothing))
def take_out_rows(
    context: dg.OpExecutionContext, config: Selection, headwater: ProjectResource
) -> None:
    """Take the requests' rows out of the stored readings of the source files, for good."""
    with _reporting(context, headwater):
        project, ids = headwater.open(), config.requests
        if config.expired and (expiry := draft_expiry(project)):
            ids = [*ids, record(project, [expiry])[0].id]
        if not ids:
            raise InputError(_plan_to_confirm(project))
        sequence.begin(project, ids, None if config.method == "as begun" else config.method)


@dg.configured(take_out_rows)
def suppress(config: Selection) -> dict[str, Any]:
    """Refuse anything but requests' ids. Dagster calls this before it stores the configuration."""
    if not all(map(_REQUEST_ID.fullmatch, config.requests)):
        raise InputError(
            "`requests` takes ids such as r-1a2b3c4d, which `headwater requests` lists."
        )
    return config.model_dump()


def _plan_to_confirm(project: Context) -> str:
    if not (requests := sequence.open_erasures(project)):
        return "No erasure request is open. Open one with `headwater requests open`."
    plan = plan_erasure(project, requests, None)
    lost = ", ".join("{name} version {version}".format(**model) for model in plan["champions"])
    return (
        f"Nothing was erased. The open requests would delete {len(plan['rows']):,} rows,"
        f" {len(plan['models']):,} checkpoints and these champions: {lost or 'none'}. Rebuilding"
        f" takes about {duration(60 * plan['minutes'])}. To confirm, launch the job with"
        f" `requests: [{', '.join(request.id for request in requests)}]`. It cannot be undone."
    )


def _rebuild_op(steps: Mapping[str, StepSpecs], names: Names) -> dg.OpDefinition:
    @dg.op(
        name=names.of("rebuild"),
        ins={"after": dg.In(dg.Nothing)},
        out=dg.Out(io_manager_key=_IN_MEMORY),
    )
    def rebuild(context: dg.OpExecutionContext, headwater: ProjectResource) -> dict[str, str]:
        """Rebuild every asset without the rows. The champion moves only through the gate."""

        def announce(outcome: Outcome) -> None:
            if specs := steps.get(outcome.build.asset):
                for event in specs.events(headwater.open(), outcome, context.instance, {}):
                    context.log_event(event)  # type: ignore[arg-type]  # its annotation omits checks

        with _reporting(context, headwater):
            return sequence.rebuild(headwater.open(), announce)

    return rebuild


@dg.op(ins={"after": dg.In(dg.Nothing)}, out=dg.Out(dg.Nothing))
def purge(context: dg.OpExecutionContext, headwater: ProjectResource) -> None:
    """Delete every data version, model, report and cached value that the erased rows reached."""
    with _reporting(context, headwater):
        purge_objects(headwater.open())


@dg.op(ins={"after": dg.In(dg.Nothing)}, out=dg.Out(dg.Nothing))
def receipt(
    context: dg.OpExecutionContext, headwater: ProjectResource, not_rebuilt: dict[str, str]
) -> None:
    """Check that nothing is left, and sign a receipt."""
    with _reporting(context, headwater):
        project = headwater.open()
        path = issue_receipt(
            project, not_rebuilt, unread_files(project), write_clean_export(project)
        )
        tag_with_champions(context, project)
    page = f"{project.workspace.address_of('console')}/receipts/{path.parent.name}"
    context.add_output_metadata({"receipt": dg.MetadataValue.url(page), "file": str(path)})


def erase_job(project: ProjectResource, steps: Mapping[str, StepSpecs]) -> dg.JobDefinition:
    names = Names(project.prefix)

    @dg.job(
        name=names.of(ERASE_JOB),
        executor_def=dg.in_process_executor,
        resource_defs={"headwater": project, _IN_MEMORY: dg.mem_io_manager},
    )
    def erase() -> None:
        """Erase what the listed requests cover, retrain without it, and issue a receipt."""
        not_rebuilt = _rebuild_op(steps, names).alias("rebuild")(suppress())
        receipt(after=purge(not_rebuilt), not_rebuilt=not_rebuilt)

    return erase


def ops_config(
    request_ids: list[str], method: ErasureMethod | None = None, expired: bool = False
) -> dict[str, object]:
    options = {"method": method, "expired": expired}
    config = {"requests": request_ids} | {name: value for name, value in options.items() if value}
    return {"suppress": {"config": config}}


@contextmanager
def _reporting(context: dg.OpExecutionContext, headwater: ProjectResource) -> Iterator[None]:
    """Forward progress to Dagster, and turn any error into a failure that quotes no data."""
    failure: HeadwaterError | None = None
    try:
        with forwarding_progress(context):
            yield
    except Exception as error:
        failure = without_text(error, "The erasure")
    if failure:
        ops: Any = context.run.run_config.get("ops", {})
        named = ops.get("suppress", {}).get("config", {})
        unfinished = {request.id for request in sequence.open_erasures(headwater.open())}
        message = str(failure)
        if unfinished.intersection(named.get("requests", ())) or named.get("expired"):
            message += " The request stands, and `headwater erase` takes it up again."
        raise as_failure(type(failure)(message)) from None
