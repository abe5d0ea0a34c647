"""The parts of an erasure that know the graph. The caller holds the project's lock."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from headwater.assets.base.auxiliary import AuxiliaryModel
from headwater.assets.graph import graph_for
from headwater.assets.steps.adopted_policy import AdoptedPolicy, must_unlearn, settings_for_erasure
from headwater.assets.steps.raw import unread_files
from headwater.audit.registry import refresh_tags
from headwater.audit.requests import find_request, new_request, record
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
    return [r for r in context.workspace.ledger.requests("open", "erasing") if r.action == "erase"]


def waiting(context: Context) -> list[Request]:
    """List the erasures that can be completed now. One may have to wait for a hold to be lifted."""
    if not (requests := open_erasures(context)):
        return []
    from headwater.audit.erasure.conflicts import erasable_now

    return erasable_now(context, requests)


def in_full(context: Context, requests: Sequence[Request]) -> list[Request]:
    """Return what erasing these requests takes, or stop if holds and restrictions keep it all."""
    from headwater.audit.erasure.conflicts import (
        conflicts_of,
        erasable_now,
        protections,
        why_blocked,
    )
    from headwater.audit.matching import unattributed_rows, with_copies
    from headwater.audit.subjects import Subjects

    require_people_as_read(context, requests)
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


def erasable(context: Context, request_id: str) -> Request:
    request = find_request(context, request_id)
    if request.action != "erase" or request.state == "cancelled":
        raise InputError(
            f"{request_id} is cancelled, or is a restriction or a hold. Name what to erase instead."
        )
    return request


def method_for(context: Context, asked: ErasureMethod | None) -> ErasureMethod:
    """An interrupted erasure goes on as it began, unless another method is asked for."""
    interrupted = context.workspace.ledger.requests("erasing")
    return asked or (interrupted[0].method if interrupted else "retrain")


def begin(context: Context, request_ids: Sequence[str], method: ErasureMethod | None) -> None:
    from headwater.audit.erasure.purge import suppress

    requests = [erasable(context, request_id) for request_id in request_ids]
    if not (requests := requests or open_erasures(context)):
        raise InputError("No erasure request is open. Open one with `headwater requests open`.")
    if not (requests := record(context, in_full(context, requests))):
        raise InputError("Every row that is past its retention is kept by a hold or a restriction.")
    ids = {request.id for request in requests}
    interrupted = [r for r in context.workspace.ledger.requests("erasing") if r.id not in ids]
    method = method_for(context, method)
    context, _, steps = _rebuilding(context, method)
    for step in steps:  # a missing model stops it while nothing has been deleted
        if not isinstance(step, AuxiliaryModel):
            step.prepare(context)
    suppress(context, [*requests, *interrupted], method)
    refresh_tags(context)


def rebuild(
    context: Context, announce: Callable[[Outcome], None], without: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Says why any asset could not be rebuilt. Too little data is no reason to keep a person's."""
    given, failed, skipped = context, dict(without or {}), set[str]()
    context, graph, steps = _rebuilding(given, method_for(given, None), failed)
    # Once the rows are purged, the policy could be neither unlearned nor kept.
    is_adopting = any(isinstance(step, AdoptedPolicy) for step in steps)
    vital = with_ancestors(graph, ["policy"]) if is_adopting else []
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
                    return rebuild(given, announce, without)
                if step in vital:
                    raise type(error)(f"{error} `--method retrain` needs no unlearning.") from None
                failed[step.name] = str(error)
                log.warning(f"{error} The erasure goes on without {step.name}.")
                if isinstance(
                    step, AuxiliaryModel
                ):  # the other models are still judged and released
                    return rebuild(given, announce, {**(without or {}), step.name: str(error)})
        skipped.add(step.name)
    return failed


def finish(context: Context, not_rebuilt: Mapping[str, str]) -> Path:
    from headwater.audit.erasure.receipt import issue_receipt

    return issue_receipt(context, not_rebuilt, unread_files(context))


def require_people_as_read(context: Context, requests: Sequence[Request]) -> None:
    """An erasure works on what was last read, so it must not be trusted to know more."""
    import polars as pl

    from headwater.audit.matching import rows_under

    raw = context.workspace.ledger.current("raw")
    subjects = [r for r in requests if r.target == "subject" and r.state == "open"]
    # Nothing can be read again until the requests that a restored ledger has lost are repeated.
    if not (raw and subjects) or any(lost_requests(context.workspace)):
        return
    for name, as_read in raw.fingerprint.parameters["sources"].items():
        source = context.settings.sources.get(name)
        if source and any(
            getattr(source, s) != as_read.get(s, []) for s in FIELD_SETTINGS.values()
        ):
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


def _rebuilding(
    context: Context, method: ErasureMethod, without: Container[str] = ()
) -> tuple[Context, Graph, list[Step]]:
    """Every asset that stems from rows and has a version. It starts nothing new.

    Unlearning is for saving work, so it leaves studies that the gate does not need to the next run.
    """
    context, ledger = replace(context, from_snapshots=True), context.workspace.ledger
    graph = graph_for(context.settings, without=without)
    builds = filter(None, map(ledger.current, graph))
    names = [
        build.asset
        for build in builds
        if any("index" in own.tables for own in upstream_of(context.workspace, build))
    ]
    if method == "unlearn" and "policy" in names:
        context = replace(context, settings=settings_for_erasure(context.settings))
        graph = graph_for(context.settings, AdoptedPolicy(unlearns=must_unlearn(context)), without)
        names = [
            name
            for name in names
            if name in (*model_specs(context.workspace), "evaluation", "release")
        ]
    return context, graph, with_ancestors(graph, names)
