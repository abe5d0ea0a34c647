"""Draft and record requests to erase, restrict or hold data. They store keyed hashes, no names."""

from __future__ import annotations

import secrets
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any

from headwater.audit import Json
from headwater.audit.outside_models import awaited_models, awaiting_models, describe_import
from headwater.errors import InputError
from headwater.ledger.entries import SUPPRESSING, Action, Attestation, Build, Request, Scope, Target
from headwater.lineage.restrictions import (
    covered_by,
    expired_undated,
    first_days_kept,
    readers_of_rows,
    today,
    unlearned_from,
)
from headwater.steps.contract import Context
from headwater.workspace.continuity import back_up_requests
from headwater.workspace.local import Workspace

if TYPE_CHECKING:
    from headwater.audit.subjects import Subjects

TARGETS: tuple[Target, ...] = ("subject", "row", "mention", "source")

_MAX_REFERENCE = 200  # characters


def one_target(options: Mapping[str, object]) -> tuple[Target, str]:
    """Return the kind and the value of the one target that `options` must name."""
    named = [(kind, str(options[kind])) for kind in TARGETS if options.get(kind) is not None]
    if len(named) != 1:
        raise InputError("Name exactly one of a subject, a row, a mention and a source.")
    return named[0]


class Drafts:
    """Drafts requests for several targets, with one search of the project for all of them."""

    def __init__(self, context: Context, named: Sequence[tuple[Target, str]]) -> None:
        self._context, self._named = context, named
        self._phrases: dict[str, str] = {}

    def draft(
        self, target: Target, value: str, action: Action = "erase", received: date | None = None
    ) -> Request:
        """Return the request as it would be recorded, or an equivalent one that already is."""
        if target == "subject":
            coverage = self._subjects.resolve(value)
        else:
            coverage = {"keys": _keys(self._context, target, value)}
        request = new_request(self._context, action, target, received, **coverage)
        self._phrases[request.id] = value
        return _find_equivalent(self._context, request) or request

    def complete(self, requests: Sequence[Request]) -> list[Request]:
        """Add to the new requests the rows that can be found only by their content."""
        from headwater.audit.matching import with_copies

        new = with_copies(self._context, [r for r in requests if not r.number], self._phrases)
        completed = {request.id: request for request in new}
        return [completed.get(request.id, request) for request in requests]

    @cached_property
    def _subjects(self) -> Subjects:
        from headwater.audit.subjects import Subjects

        return Subjects(self._context, [value for kind, value in self._named if kind == "subject"])


def draft_request(
    context: Context,
    target: Target,
    value: str,
    action: Action = "erase",
    received: date | None = None,
) -> Request:
    drafts = Drafts(context, [(target, value)])
    return drafts.complete([drafts.draft(target, value, action, received)])[0]


def new_id() -> str:
    return f"r-{secrets.token_hex(4)}"


def new_request(
    context: Context, action: Action, target: Target, received: date | None = None, **coverage: Any
) -> Request:
    """Make an unrecorded request with its deadline. `coverage` is its keys, scopes and copies."""
    received = received or today()
    if received > today() + timedelta(1):  # somewhere it is tomorrow already
        raise InputError(f"A request cannot have been received on {received}. Check the date.")
    due = min(received.toordinal() + context.settings.erasure.deadline_days, date.max.toordinal())
    return Request(
        id=new_id(),
        action=action,
        target=target,
        received=received,
        deadline=date.fromordinal(due),
        **coverage,
    )


def with_reference(request: Request, reference: str | None) -> Request:
    """Attach the user's reference. Each hold has its own, so that each is lifted by itself."""
    if not (reference := " ".join((reference or "").split())) or reference == request.reference:
        return request
    if len(reference) > _MAX_REFERENCE or not reference.isprintable():
        raise InputError(f"A reference is up to {_MAX_REFERENCE} printable characters. Shorten it.")
    if request.number and request.action != "hold":
        return request
    return request.model_copy(update={"id": new_id(), "number": 0, "reference": reference})


def expiry_of(context: Context) -> Request | None:
    """Draft a request for every stored row that is past its source's retention, if there is any."""
    from headwater.audit.matching import rows_under

    workspace, days = context.workspace, first_days_kept(context.settings)
    keys = [f"{name}:{day}" for s, day in days.items() for name in context.directory.names_of(s)]
    undated = expired_undated(workspace, context.settings)
    request = new_request(context, "erase", "expired", keys=keys, copies=undated)
    if not keys or not (due := rows_under(workspace, [request])).height:
        return None
    undated = sorted(set(undated).intersection(due["copy_key"]))
    waiting = workspace.ledger.requests("open", "erasing")
    same = (r for r in waiting if (r.target, r.keys, r.copies) == ("expired", keys, undated))
    return next(same, request.model_copy(update={"copies": undated}))


def draft_expiry(context: Context) -> Request | None:
    """Draft a request for the expired rows, unless holds and restrictions would keep them all."""
    from headwater.audit.erasure.conflicts import erasable_now

    expiry = expiry_of(context)
    return next(iter(erasable_now(context, [expiry])), None) if expiry else None


def record(context: Context, requests: Sequence[Request]) -> list[Request]:
    """Record the new requests. From here on they bind even a run in flight."""
    workspace, as_of = context.workspace, context.settings.as_of
    if any(request.target == "expired" and not request.number for request in requests):
        require_past(as_of)
    _ = workspace.key  # a project that has never run starts here
    recorded = [r if r.number else workspace.ledger.append(r) for r in requests]
    back_up_requests(workspace)
    return recorded


def amend(context: Context, requests: Sequence[Request], **changes: Any) -> list[Request]:
    """Record these requests again, with `changes` to their fields."""
    amended = [context.workspace.ledger.append(r.model_copy(update=changes)) for r in requests]
    back_up_requests(context.workspace)
    return amended


def require_past(as_of: date | None) -> None:
    if as_of and as_of > today():
        raise InputError(
            f"as_of is {as_of}, which is in the future, so rows would be erased before their time."
            " Correct it or remove it."
        )


def find_request(context: Context, request_id: str) -> Request:
    if request := context.workspace.ledger.latest(Request, request_id):
        return request
    raise InputError("No request has that id. `headwater requests` lists them.")


def cancel_request(context: Context, request_id: str) -> Request:
    request = context.workspace.ledger.latest(Request, request_id)
    if request and request.state in SUPPRESSING:
        raise InputError(f"The erasure of {request_id} has begun, and cannot be cancelled.")
    if request is None or request.state != "open":
        raise InputError("No open request has that id. `headwater requests` lists them.")
    return amend(context, [request], state="cancelled")[0]


def attest(context: Context, request_id: str, note: str) -> Request:
    """Record the user's word that the imported models which an erasure reached are gone."""
    request, note = find_request(context, request_id), " ".join(note.split())
    if request not in awaiting_models(context.workspace):
        raise InputError(
            f"{request_id} waits for no imported model, so there is nothing to attest."
        )
    if len(note) > _MAX_REFERENCE or not note.isprintable():
        raise InputError(f"A reason is up to {_MAX_REFERENCE} printable characters. Shorten it.")
    context.workspace.ledger.append(Attestation(request=request.id, note=note))
    return request


def awaiting_retraining(workspace: Workspace) -> list[Request]:
    """List the erasures whose rows a stored model has only unlearned, which completes none."""
    ledger = workspace.ledger
    if not (requests := [r for r in ledger.requests(*SUPPRESSING) if r.method == "unlearn"]):
        return []
    from headwater.audit.matching import rows_per_request

    derived = (build for build in ledger.history(Build) if build.parent)
    stored = (build for build in derived if workspace.store.has(build.namespace, build.version))
    unlearned = {id_ for build in stored for id_ in unlearned_from(workspace, build)}
    rows = rows_per_request(workspace, requests)
    return [request for request in requests if not unlearned.isdisjoint(rows[request.id]["id"])]


def pending_requests(workspace: Workspace) -> list[Request]:
    """List the restrictions and holds in force, and the erasures that have work left here."""
    unlearned = (request for request in awaiting_retraining(workspace) if request.state == "erased")
    return [*unlearned, *workspace.ledger.requests("open", "erasing")]


def describe_requests(context: Context, requests: Sequence[Request]) -> list[Json]:
    """Describe requests. `rows` counts those that each covers or, once erased, removed."""
    from headwater.audit.matching import rows_per_request

    workspace, rows = context.workspace, rows_per_request(context.workspace, requests)
    facts = {"action", "target", "received", "deadline", "reference", "kept_by", "receipt"}
    unlearned = {r.id for r in awaiting_retraining(workspace) if r.state == "erased"}

    def describe(request: Request) -> Json:
        awaited = awaited_models(workspace, request) if request.state == "erased" else []
        state = "open" if awaited or request.id in unlearned else request.state
        deadline = request.deadline
        is_due = request.action == "erase" and state in ("open", "erasing")
        attestation = workspace.ledger.latest(Attestation, request.id)
        return {
            "id": request.id,
            "state": state,
            **request.model_dump(mode="json", include=facts),
            "days_left": (deadline - today()).days if is_due and deadline else None,
            "rows": rows[request.id].height,
            "awaits_retraining": request.id in unlearned,
            "awaits_models": list(map(describe_import, awaited)),
            "attested": attestation and attestation.model_dump(mode="json", include={"at", "note"}),
        }

    return list(map(describe, requests))


def _find_equivalent(context: Context, draft: Request) -> Request | None:
    """Find the newest request in force that asks the same and reaches as far."""
    from headwater.audit.matching import rows_ever_under

    def groups(request: Request) -> set[tuple[str | None, str | None]]:
        return {(scope.source, scope.role) for scope in request.scopes or ()}

    workspace = context.workspace
    for recorded in reversed(workspace.ledger.requests("open", "erasing", "erased")):
        if (recorded.action, recorded.target) != (draft.action, draft.target):
            continue
        if recorded.scopes:
            is_as_wide = Scope() in recorded.scopes or groups(recorded) >= groups(draft)
            if recorded.keys[0] == draft.keys[0] and is_as_wide:
                return recorded
        elif not set(recorded.keys).isdisjoint(draft.keys) and (
            not draft.scopes
            or rows_ever_under(workspace, [draft]).filter(~covered_by([recorded])).is_empty()
        ):
            return recorded
    return None


def _keys(context: Context, target: Target, value: str) -> list[str]:
    """Return the keys of a request for a mention, a source or a row."""
    if target == "mention":
        from headwater.records.mentions import mention_key

        return [mention_key(value, context.workspace.key)]
    if target == "source":
        if value not in (names := context.directory.sources):
            raise InputError(f"There is no such source. The project has: {', '.join(names)}.")
        return [value, *context.directory.former_names(value)]
    for build in readers_of_rows(context.workspace):
        index = context.workspace.store.scan("tables", build.tables["index"])
        copy_keys = index.filter(id=value.strip()).select("copy_key").collect().to_series()
        if len(copy_keys):
            return copy_keys.to_list()  # a copy key covers the row's exact copies too
    raise InputError("No row has that id. `headwater export raw FILE` gives each row's id.")
