"""Requests to stop using or to erase data. The ledger gets keyed hashes, never a name."""

from __future__ import annotations

import secrets
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from typing import Any, Literal

from headwater.errors import InputError
from headwater.ledger.entries import Build, Request, Target
from headwater.restrictions import readers_of_rows, today
from headwater.steps.contract import Context

TARGETS: tuple[Target, ...] = ("subject", "row", "mention", "source")


def one_target(given: Mapping[str, object]) -> tuple[Target, str]:
    named = [(target, str(given[target])) for target in TARGETS if given.get(target) is not None]
    if len(named) != 1:
        raise InputError("Name exactly one of a subject, a row, a mention and a source.")
    return named[0]


def draft_request(
    context: Context,
    target: Target,
    value: str,
    action: Literal["erase", "restrict"] = "erase",
    received: date | None = None,
) -> Request:
    """The request as it would be recorded, or the one that already says the same."""
    from headwater.audit.matching import with_copies

    request = _drafted(context, action, target, _keys(context, target, value), received)
    phrase = value if target == "mention" else None
    return request if request.number else with_copies(context.workspace, request, phrase)


def draft_expiry(context: Context) -> Request | None:
    """A request for every stored row that is past its source's retention, if there is any."""
    from headwater.audit.matching import rows_under

    keys = [
        f"{name}:{_days_after(context.settings.as_of or today(), -source.retention_days)}"
        for name, source in sorted(context.settings.sources.items())
        if source.retention_days
    ]
    request = _drafted(context, "erase", "expired", keys, None)
    due = keys and request.state != "erased" and rows_under(context.workspace, [request]).height
    return request if due else None


def record(context: Context, requests: Sequence[Request]) -> list[Request]:
    """From here on nothing affected is trained on or promoted, even by a run in flight."""
    _ = context.workspace.key  # a project that has never run starts here
    return [r if r.number else context.workspace.ledger.append(r) for r in requests]


def find_request(context: Context, request_id: str) -> Request:
    if request := context.workspace.ledger.latest(Request, request_id):
        return request
    raise InputError("No request has that id. `headwater requests` lists them.")


def cancel_request(context: Context, request_id: str) -> Request:
    request = context.workspace.ledger.latest(Request, request_id)
    if request is None or request.state != "open":
        raise InputError("No open request has that id. `headwater requests` lists them.")
    return context.workspace.ledger.append(request.model_copy(update={"state": "cancelled"}))


def describe_requests(context: Context, requests: Sequence[Request]) -> list[dict[str, Any]]:
    """`rows` are those that one covers or, once it is erased, those that it removed."""
    from headwater.audit.matching import count_each

    def days_left(request: Request) -> int | None:
        waiting = request.action == "erase" and request.state in ("open", "erasing")
        return (request.deadline - day).days if waiting and request.deadline else None

    day, facts = today(), {"action", "target", "state", "received", "deadline"}
    return [
        {"id": request.topic, **request.model_dump(mode="json", include=facts)}
        | {"days_left": days_left(request), "rows": rows, "receipt": request.receipt}
        for request, rows in zip(requests, count_each(context.workspace, requests), strict=True)
    ]


def _drafted(
    context: Context,
    action: Literal["erase", "restrict"],
    target: Target,
    keys: list[str],
    received: date | None,
) -> Request:
    for request in context.workspace.ledger.requests("open", "erasing", "erased"):
        if (request.action, request.target, request.keys) == (action, target, keys):
            return request
    received = received or today()
    if received > today() + timedelta(1):  # somewhere it is tomorrow already
        raise InputError(f"A request cannot have been received on {received}. Check the date.")
    return Request(
        topic=f"r-{secrets.token_hex(4)}",
        action=action,
        target=target,
        keys=keys,
        received=received,
        deadline=_days_after(received, context.settings.erasure.deadline_days),
    )


def _days_after(day: date, days: int) -> date:
    return date.fromordinal(min(max(day.toordinal() + days, 1), date.max.toordinal()))


def _keys(context: Context, target: Target, value: str) -> list[str]:
    key, raws = context.workspace.key, list(context.workspace.ledger.history(Build, "raw"))
    declared = [source for raw in raws for source in raw.recipe.parameters["sources"].items()]
    declared += [(name, source.model_dump()) for name, source in context.settings.sources.items()]
    if target == "subject":
        # An id in one namespace is somebody else in another, so the namespace must be named.
        namespace, colon, person = value.partition(":")
        if colon and namespace in {source.get("namespace") for _, source in declared}:
            return [key.pseudonym(person, namespace)]
        if not value.strip():
            raise InputError("The subject is empty. Give the id as it stands in the source.")
        return [key.pseudonym(value)]
    if target == "mention":
        from headwater.mentions import mention_key

        return [mention_key(value, key)]
    readers = readers_of_rows(context.workspace)
    if target == "source":
        tables = [name for build in readers for name in build.details.get("tables", [])]
        if value not in (names := dict.fromkeys([*dict(declared), *tables])):
            raise InputError(f"There is no such source. The project has: {', '.join(names)}.")
        return [value]
    for build in readers:
        index = context.workspace.store.scan("tables", build.tables["index"])
        if (
            found := index.filter(id=value.strip())
            .select("copy_key")
            .collect()
            .to_series()
            .to_list()
        ):
            return found  # which covers the row's exact copies too
    raise InputError("No row has that id. `headwater export raw FILE` gives each row's id.")
