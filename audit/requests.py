"""Record requests to stop using someone's data. The ledger gets pseudonyms, never the name."""

import secrets
from datetime import date
from typing import Any, Literal

from headwater.errors import InputError
from headwater.ledger.entries import Build, Request
from headwater.restrictions import Restrictions
from headwater.steps.contract import Context

Target = Literal["subject", "row", "source"]


def open_request(context: Context, target: Target, value: str, erase: bool) -> Request:
    keys = _keys(context, target, value)
    action: Literal["erase", "restrict"] = "erase" if erase else "restrict"
    for request in context.workspace.ledger.requests():
        if (request.state, request.action, request.target, request.keys) == (
            "open",
            action,
            target,
            keys,
        ):
            return request
    request = Request(topic=f"r-{secrets.token_hex(4)}", action=action, target=target, keys=keys)
    return context.workspace.ledger.append(request)


def cancel_request(context: Context, request_id: str) -> Request:
    request = context.workspace.ledger.latest(Request, request_id)
    if request is None or request.state != "open":
        raise InputError("No open request has that id. `headwater requests` lists them.")
    return context.workspace.ledger.append(request.model_copy(update={"state": "cancelled"}))


def describe_request(context: Context, request: Request) -> dict[str, Any]:
    raw, rows = context.workspace.ledger.current("raw"), 0
    if raw:
        covered = Restrictions([request], [], {}, date.min).reason().is_not_null()
        rows = context.table(raw, "index").filter(covered).height
    *_, first = context.workspace.ledger.history(Request, request.topic)
    facts = request.model_dump(include={"action", "target", "state"})
    return {"id": request.topic, **facts, "opened": f"{first.at:%Y-%m-%d}", "rows": rows}


def _keys(context: Context, target: Target, value: str) -> list[str]:
    key, sources = context.workspace.key, context.settings.sources
    if target == "subject":
        # An id in one namespace is somebody else in another, so the namespace must be named.
        namespace, colon, person = value.partition(":")
        if colon and namespace in {source.namespace for source in sources.values()}:
            return [key.pseudonym(person, namespace)]
        if not value.strip():
            raise InputError("The subject is empty. Give the id as it stands in the source.")
        return [key.pseudonym(value)]
    if target == "source":
        if value not in sources:
            raise InputError(f"There is no such source. The project has: {', '.join(sources)}.")
        return [value]
    for build in context.workspace.ledger.history(Build, "raw"):
        if found := context.table(build, "index").filter(id=value)["copy_key"].to_list():
            return found  # which covers the row's exact copies too
    raise InputError("No row has that id. `headwater export raw FILE` gives each row's id.")
