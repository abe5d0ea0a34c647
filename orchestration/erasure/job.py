"""The Dagster job `erase`. Its configuration holds request ids, and nothing personal.

Every op looks at the ledger and the store for what is left to do, so running the job again resumes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import dagster as dg
from pydantic import Field

from headwater.assets.adapter.assets import forwarding_progress, severity_of
from headwater.assets.adapter.metadata import describe
from headwater.assets.adapter.names import Names
from headwater.assets.adapter.resource import ERASE_JOB, ProjectResource, as_failure
from headwater.assets.steps.raw import unread_files
from headwater.audit.erasure.purge import purge as purge_objects
from headwater.audit.erasure.receipt import issue_receipt
from headwater.errors import HeadwaterError, without_text
from headwater.ledger.entries import ErasureMethod
from headwater.orchestration.erasure import sequence
from headwater.orchestration.exporting import write_clean_export
from headwater.steps.runner import Outcome

_IN_MEMORY = "headwater_memory"  # the default I/O manager would pickle to the disk


class Selection(dg.Config):
    requests: list[str] = Field(
        default=[], description="Ids from `headwater requests`. Empty: every open erasure request."
    )
    method: Literal["retrain", "unlearn", "as begun"] = Field(
        default="as begun",
        description="`as begun` is retrain, unless an interrupted one unlearned.",
    )


@dg.op(out=dg.Out(dg.Nothing))
def suppress(context: dg.OpExecutionContext, config: Selection, headwater: ProjectResource) -> None:
    """Take the requests' rows out of the stored readings of the source files, for good."""
    with _reporting(context, headwater):
        method = None if config.method == "as begun" else config.method
        sequence.begin(headwater.open(), config.requests, method)


@dg.op(ins={"after": dg.In(dg.Nothing)}, out=dg.Out(io_manager_key=_IN_MEMORY))
def rebuild(context: dg.OpExecutionContext, headwater: ProjectResource) -> dict[str, str]:
    """Rebuild every asset without the erased rows. The champion moves only through the gate."""

    def announce(outcome: Outcome) -> None:
        version = {"dagster/data_version": outcome.build.version}
        metadata = describe(outcome, headwater.open())
        asset = Names(headwater.prefix).key(outcome.build.asset)
        context.log_event(dg.AssetMaterialization(asset, None, metadata, tags=version))
        for check in outcome.check_run.results:
            severity = severity_of(check)
            result = dg.AssetCheckEvaluation(
                asset, check.check, check.passed, description=check.message, severity=severity
            )
            context.log_event(result)  # type: ignore[arg-type]  # Dagster's annotation omits it

    with _reporting(context, headwater):
        return sequence.rebuild(headwater.open(), announce)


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
    context.add_output_metadata({"receipt": dg.MetadataValue.path(path)})


def erase_job(project: ProjectResource) -> dg.JobDefinition:
    @dg.job(
        name=Names(project.prefix).of(ERASE_JOB),
        executor_def=dg.in_process_executor,
        resource_defs={"headwater": project, _IN_MEMORY: dg.mem_io_manager},
    )
    def erase() -> None:
        """Erase what open requests cover, retrain without it, and issue a receipt."""
        not_rebuilt = rebuild(suppress())
        receipt(after=purge(not_rebuilt), not_rebuilt=not_rebuilt)

    return erase


def ops_config(request_ids: list[str], method: ErasureMethod | None = None) -> dict[str, object]:
    config = {"requests": request_ids} | ({"method": method} if method else {})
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
        if unfinished.intersection(named.get("requests") or unfinished):
            message += " The request stands, and `headwater erase` takes it up again."
        raise as_failure(type(failure)(message)) from None
