"""The stages of an erasure that need the graph. The caller holds the project's lock."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from headwater.assets.base.auxiliary import AuxiliaryModel
from headwater.assets.graph import graph_for, graph_of
from headwater.assets.steps.adopted_policy import AdoptedPolicy, must_unlearn, settings_for_erasure
from headwater.assets.steps.imported_policy import TAINTED, awaits_import
from headwater.audit.erasure.conflicts import conflicts_of, erasable_now, protections, why_blocked
from headwater.audit.erasure.purge import suppress
from headwater.audit.matching import rows_under, unattributed_rows, with_copies
from headwater.audit.outside_models import imported_policy
from headwater.audit.registry import refresh_tags
from headwater.audit.requests import find_request, new_request, pending_requests, record
from headwater.audit.subjects import Subjects
from headwater.errors import CheckError, InputError
from headwater.ledger.entries import ErasureMethod, Request
from headwater.lineage.releases import model_specs
from headwater.lineage.restrictions import Restrictions, upstream_of
from headwater.people.fields import FIELD_SETTINGS
from headwater.progress import log
from headwater.steps.contract import Context, Graph, Step, with_ancestors
from headwater.steps.runner import Outcome, run_step
from headwater.workspace.continuity import lost_requests


def open_erasures(context: Context) -> list[Request]:
    return [r for r in pending_requests(context.workspace) if r.action == "erase"]


def ready_erasures(context: Context) -> list[Request]:
    """List the erasures that can be completed now. One may have to wait for a hold to be lifted."""
    requests = open_erasures(context)
    return erasable_now(context, requests) if requests else []


def expand_requests(context: Context, requests: Sequence[Request]) -> list[Request]:
    """Expand requests to all that they must erase. Raise if holds and restrictions keep it all."""
    _require_known_people(context, requests)
    subjects = Subjects(context)
    recorded = with_copies(context, [subjects.widened(r) for r in requests if r.number])
    requests = [next((r for r in recorded if r.id == old.id), old) for old in requests]
    if not (possible := erasable_now(context, requests)):
        if all(request.target == "expired" for request in requests):
            return []
        raise InputError(why_blocked(conflicts_of(context, requests)))
    # Rows that could be anybody's go too, unless they could as well be those of somebody on hold.
    is_safe = not unattributed_rows(context, protections(context)).height
    if is_safe and (suspect := unattributed_rows(context, possible)).height:
        keys = sorted(suspect["copy_key"])
        possible.append(new_request(context, "erase", "unattributed", keys=keys))
    return possible


def find_erasure(context: Context, request_id: str) -> Request:
    """Return the request with this id, if it is an erasure that was not cancelled."""
    request = find_request(context, request_id)
    if request.action != "erase" or request.state == "cancelled":
        raise InputError(
            f"{request_id} is cancelled, or is a restriction or a hold. Name what to erase instead."
        )
    return request


def method_for(context: Context, requested: ErasureMethod | None) -> ErasureMethod:
    """Return the requested method, or else an interrupted erasure's, or else retraining."""
    interrupted = context.workspace.ledger.requests("erasing")
    return requested or (interrupted[0].method if interrupted else "retrain")


def begin(context: Context, request_ids: Sequence[str], method: ErasureMethod | None) -> None:
    """Record the requests, and take their rows out of the stored readings of the sources."""
    requests = [find_erasure(context, request_id) for request_id in request_ids]
    if not (requests := record(context, expand_requests(context, requests))):
        raise InputError("Every row that is past its retention is kept by a hold or a restriction.")
    ids = {request.id for request in requests}
    interrupted = [r for r in context.workspace.ledger.requests("erasing") if r.id not in ids]
    method = method_for(context, method)
    context, _, steps = _rebuild_plan(context, method)
    for step in steps:  # a missing model stops it while nothing has been deleted
        if not isinstance(step, AuxiliaryModel):
            step.prepare(context)
    suppress(context, [*requests, *interrupted], method)
    refresh_tags(context)


def rebuild(
    context: Context, announce: Callable[[Outcome], None], without: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Rebuild the assets without the erased rows. Return why any could not be rebuilt.

    A failed step does not stop the erasure: too little data is no reason to keep a person's.
    """
    original, failed = context, dict(without or {})
    skipped: set[str] = set()
    context, graph, steps = _rebuild_plan(original, method_for(original, None), failed)
    # Once the rows are purged, the policy could be neither unlearned nor kept.
    is_adopting = any(isinstance(step, AdoptedPolicy) for step in steps)
    required = with_ancestors(graph, ["policy"]) if is_adopting else []
    in_force = partial(Restrictions.in_force, context.workspace, context.settings)
    at_first = in_force().summary()
    for step in steps:
        if skipped.isdisjoint(step.inputs):
            try:
                outcome = run_step(step, graph, context)
                if error := outcome.error:
                    raise error
                announce(outcome)
                continue
            except (CheckError, InputError) as error:
                if in_force().summary() != at_first:
                    log.info("Another request has arrived, so the rebuild starts again.")
                    return rebuild(original, announce, without)
                if step in required:
                    raise type(error)(f"{error} `--method retrain` needs no unlearning.") from None
                failed[step.name] = str(error)
                log.warning(f"{error} The erasure goes on without {step.name}.")
                if isinstance(step, AuxiliaryModel):  # the other models are still released
                    return rebuild(original, announce, {**(without or {}), step.name: str(error)})
        skipped.add(step.name)
    return failed | ({"policy": TAINTED} if awaits_import(context) else {})


def _require_known_people(context: Context, requests: Sequence[Request]) -> None:
    """Refuse to erase a subject if the rows, as last read, cannot say whose they are."""
    raw = context.workspace.ledger.current("raw")
    subjects = [r for r in requests if r.target == "subject" and r.state == "open"]
    # Nothing can be read again until the requests that a restored ledger has lost are repeated.
    if not (raw and subjects) or any(lost_requests(context.workspace)):
        return
    for name, as_read in raw.fingerprint.parameters["sources"].items():
        source, fields = context.settings.sources.get(name), FIELD_SETTINGS.values()
        if source and any(getattr(source, field) != as_read.get(field, []) for field in fields):
            raise InputError(
                f"The source {name} was read before its people were declared as they are now."
                " Read it again first, with `headwater run raw`."
            )
    counts = context.table(raw, "index").select(pl.col("people").list.len()).to_series()
    if len(counts) and not counts.sum() and not rows_under(context.workspace, subjects).height:
        raise InputError(
            "No row says whose it is, so no subject can be found. Set each source's subject_field"
            " and run `headwater run raw`, or erase by --mention or --row."
        )


def _rebuild_plan(
    context: Context, method: ErasureMethod, without: Collection[str] = ()
) -> tuple[Context, Graph, list[Step]]:
    """Return the steps to rerun: those of each asset that stems from rows and has a version.

    Unlearning is for saving work, so it leaves studies that the gate does not need to the next run.
    """
    context, ledger = replace(context, from_snapshots=True), context.workspace.ledger
    graph = graph_of(context, without)
    builds = filter(None, map(ledger.current, graph))
    names = [
        build.asset
        for build in builds
        if any("index" in ancestor.tables for ancestor in upstream_of(context.workspace, build))
    ]
    if method == "unlearn" and imported_policy(context.workspace):
        raise InputError(
            "The policy was imported, and unlearning would leave its original as it is."
            " Use `--method retrain`, which writes a clean export to train on."
        )
    if method == "unlearn" and "policy" in names:
        context = replace(context, settings=settings_for_erasure(context.settings))
        graph = graph_for(context.settings, AdoptedPolicy(unlearns=must_unlearn(context)), without)
        gated = {*model_specs(context.workspace), "evaluation", "release", "deployment"}
        names = [name for name in names if name in gated]
    return context, graph, with_ancestors(graph, names)
