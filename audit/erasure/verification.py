"""Verify the ledger, the stored objects, the receipts and every erasure."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args

from headwater.audit import Json
from headwater.audit.deployments import deployed_copies
from headwater.audit.erasure.registry import tainted_leftovers
from headwater.audit.erasure.signing import public_key, signer_of
from headwater.audit.erasure.survey import survey
from headwater.audit.inventory import inventories
from headwater.audit.readings import snapshots_of
from headwater.audit.suppression import holds_any
from headwater.errors import HeadwaterError, InputError
from headwater.hashing import digest_file
from headwater.ledger.entries import Build, Purge, Receipt, Request
from headwater.progress import Progress
from headwater.steps.contract import Context
from headwater.storage.store import Namespace
from headwater.workspace.continuity import RECEIPT, lost_requests
from headwater.workspace.local import Workspace

_MAX_BYTES = 64 * 2**20


def verify_project(context: Context) -> Json:
    """Check the whole project, and return its `problems` with the counts of what was checked."""
    workspace = context.workspace
    signer, hashes = public_key(workspace.key), workspace.ledger.hashes()
    namespaces = get_args(Namespace)
    stored = [(space, name) for space in namespaces for name in workspace.store.names(space)]
    erased = workspace.ledger.requests("erased")
    problems = [*_object_problems(workspace, stored)]
    try:
        problems += leftovers(context, erased) if erased else ()
    except HeadwaterError as error:  # as when an index is among the damaged objects
        problems.append(f"The search for erased data could not finish. {error}")
    problems += lost_requests(workspace)
    problems += _receipt_problems(workspace, hashes)
    problems += [
        f"The erasure of {request.id} was interrupted. `headwater erase` resumes it."
        for request in workspace.ledger.requests("erasing")
    ]
    counts = {"objects": len(stored), "receipts": len(list(workspace.ledger.history(Receipt)))}
    ledger = {"entries": len(hashes), "head": hashes[-1] if hashes else None}
    outcome = {"ok": not problems, "problems": problems}
    return outcome | counts | {"ledger": ledger, "public_key": signer}


def verify_receipt(path: Path, expected_key: str | None = None) -> Json:
    return read_signed(path / RECEIPT if path.is_dir() else path, "receipt", expected_key)[1]


def read_signed(path: Path, kind: str, expected_key: str | None) -> tuple[Any, Json]:
    """Return a JSON document, and the result of checking its signature.

    Without an `expected_key`, this shows only that the document is as its signer wrote it.
    """
    document = _read_json(path, kind)
    signer, problems = signer_of(document), []
    if signer is None:
        problems.append(f"{path} is not a signed {kind}, or was changed after it was signed.")
    elif expected_key and signer != expected_key.strip().lower():
        problems.append(f"{path} was signed with another key.")
    ledger = document.get("ledger") if signer else None
    outcome = {"ok": not problems, "problems": problems}
    return document, outcome | {"ledger": ledger, "public_key": signer}


def leftovers(context: Context, requests: Sequence[Request]) -> Iterator[str]:
    """Yield a message for each location that still holds erased data, or does after a restore."""
    remedy = f"`headwater erase --request {requests[-1].id}` purges every erased row again."
    found = search(context, requests)
    return (f"{name} holds erased data. {remedy}" for name in found.locations + found.on_server)


class SearchResult(NamedTuple):
    locations: list[str]  # that hold erased data
    on_server: list[str]  # those on a team's MLflow server, which has the last word on deleting
    checked: dict[str, int]  # how many things of each kind were looked at


def search(context: Context, requests: Sequence[Request]) -> SearchResult:
    """Search the store, the cache and MLflow for these requests' rows and what they reached."""
    workspace, store, views = context.workspace, context.workspace.store, inventories(context)
    reached, snapshots = survey(workspace, requests), store.names("snapshots")
    locations = [store.place(o.namespace, o.name) for o in reached.objects]
    for name in snapshots:
        if not store.is_intact("snapshots", name) or any(
            holds_any(chunk, requests, workspace.key) for chunk in store.chunks("snapshots", name)
        ):
            locations.append(store.place("snapshots", name))
    if workspace.cache.count_from(reached.ids):
        locations.append("The cache")
    tainted = {b.version for b in reached.tainted} - {b.version for b in reached.clean}
    for folder, copy in deployed_copies(workspace).items():
        locations += [str(folder)] if workspace.ledger.build(copy.build).version in tainted else []
    on_server: list[str] = []
    for view in views:
        (on_server if view.tracker.server else locations).extend(tainted_leftovers(view, reached))
    checked = {
        "builds": len(reached.tainted) + len(reached.clean),
        "snapshots": len(snapshots),
        "registry_versions": sum(v.weights is not None for view in views for v in view.versions),
        "artifacts": sum(len(view.models) + len(view.reports) for view in views),
    }
    return SearchResult(locations, on_server, checked)


def _object_problems(workspace: Workspace, stored: list[tuple[Namespace, str]]) -> Iterator[str]:
    """Yield a message for each stored object that was changed or is missing."""
    store, ledger, remedy = workspace.store, workspace.ledger, "Restore it from a backup."
    builds = list(ledger.history(Build))
    hashes = {key: sha256 for b in reversed(builds) for key, sha256 in b.manifest_hashes.items()}
    progress = Progress("Checking stored objects", len(stored))
    for key in stored:
        recorded = hashes.get("/".join(key))
        if not store.is_sound(*key) or recorded not in (None, store.manifest_hash(*key)):
            yield f"{store.place(*key)} is not as it was written. {remedy}"
        progress.advance()
    expected = {key for build in builds for key in build.objects}
    expected |= {("snapshots", name) for name in snapshots_of(ledger.current("raw"))}
    purged = {(o.namespace, o.name) for purge in ledger.history(Purge) for o in purge.objects}
    for key in sorted(expected - purged - set(stored)):
        yield f"{store.place(*key)} is missing. {remedy}"


def _receipt_problems(workspace: Workspace, hashes: Sequence[str]) -> Iterator[str]:
    """Compare the receipts with the ledger. `lost_requests` covers those of a lost ledger."""
    recorded = {entry.id: entry for entry in workspace.ledger.history(Receipt)}
    for entry in recorded.values():
        for name, sha256 in entry.files.items():
            path = workspace.receipts / entry.id / name
            if not path.is_file() or digest_file(path) != sha256:
                yield f"{path} is missing or was changed. Restore it from a backup."
    for path in sorted(workspace.receipts.glob(f"*/{RECEIPT}")):
        checked = verify_receipt(path, public_key(workspace.key))
        yield from checked["problems"]
        is_in_history = checked["ok"] and checked["ledger"]["head"] in hashes
        if checked["ok"] and not is_in_history and path.parent.name in recorded:
            yield f"The ledger lacks the entry that {path} names. Restore it from a backup."
        elif is_in_history and path.parent.name not in recorded:
            yield f"The ledger has no record of {path}. `headwater erase` completes it."


def _read_json(path: Path, kind: str) -> Any:
    """Parse a JSON file, or return None if it is not valid JSON."""
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"{path} is over 64 MB, so it is not a {kind}. Check the path.")
        return json.loads(path.read_bytes(), object_pairs_hook=_reject_duplicate_keys)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except (ValueError, RecursionError):
        return None


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> Json:
    """Refuse a repeated key: a person would read its first value, but the last is signed."""
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError
    return fields
