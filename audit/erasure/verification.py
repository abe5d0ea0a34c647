"""Recheck the ledger, the stored objects and every erasure. Each check yields what is wrong."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args

from headwater.audit.erasure.registry import tainted_artifacts, tainted_versions
from headwater.audit.erasure.signing import public_key, signer_of
from headwater.audit.erasure.survey import survey
from headwater.audit.inventory import Inventory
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


def verify_project(context: Context) -> dict[str, Any]:
    workspace = context.workspace
    result: dict[str, Any] = {"public_key": public_key(workspace.key)}
    hashes = workspace.ledger.hashes()
    stored = [
        (namespace, name)
        for namespace in get_args(Namespace)
        for name in workspace.store.names(namespace)
    ]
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
    return {"ok": not problems, "problems": problems, **counts, "ledger": ledger, **result}


def verify_receipt(path: Path, expected_key: str | None = None) -> dict[str, Any]:
    return read_signed(path / RECEIPT if path.is_dir() else path, "receipt", expected_key)[1]


def read_signed(path: Path, what: str, expected_key: str | None) -> tuple[Any, dict[str, Any]]:
    """A document, and the verdict on its signature.

    Without a key to expect, this shows only that the document is as its signer wrote it.
    """
    document = _read(path, what)
    signer, problems = signer_of(document), []
    if signer is None:
        problems.append(f"{path} is no signed {what}, or was changed after it was signed.")
    elif expected_key and signer != expected_key.strip().lower():
        problems.append(f"{path} was signed with another key.")
    ledger = document.get("ledger") if signer else None
    return document, {
        "ok": not problems,
        "problems": problems,
        "ledger": ledger,
        "public_key": signer,
    }


def leftovers(context: Context, requests: Sequence[Request]) -> Iterator[str]:
    """Describe whatever of these requests' rows is here still, or again, as after a restore."""
    remedy = f"`headwater erase --request {requests[-1].id}` purges every erased row again."
    return (f"{place} holds erased data. {remedy}" for place in search(context, requests).places)


class Search(NamedTuple):
    places: list[str]  # that hold erased data
    checked: dict[str, int]  # how many things of each kind were looked at


def search(context: Context, requests: Sequence[Request]) -> Search:
    """Search the store, the cache and MLflow for these requests' rows and what they reached."""
    workspace, store, inventory = context.workspace, context.workspace.store, Inventory(context)
    found, snapshots = survey(workspace, requests), store.names("snapshots")
    places = [store.place(o.namespace, o.name) for o in found.objects]
    for name in snapshots:
        if not store.is_intact("snapshots", name) or any(
            holds_any(piece, requests, workspace.key) for piece in store.chunks("snapshots", name)
        ):
            places.append(store.place("snapshots", name))
    places += ["The cache"] * bool(workspace.cache.count_from(found.ids))
    tainted = {build.version for build in found.tainted} | {b.mlflow_run_id for b in found.tainted}
    versions = (v for v in tainted_versions(inventory, found) if v.weights in tainted)
    places += [f"{version.name} version {version.number}" for version in versions]
    places += [
        workspace.artifacts.place(artifact)
        for artifact in tainted_artifacts(inventory, found)
        if inventory.models.get(artifact, artifact.run_id) in tainted
    ]
    checked = {
        "builds": len(found.tainted) + len(found.clean),
        "snapshots": len(snapshots),
        "registry_versions": sum(version.weights is not None for version in inventory.versions),
        "artifacts": len(inventory.models) + len(inventory.reports),
    }
    return Search(places, checked)


def _object_problems(
    workspace: Workspace, stored: Sequence[tuple[Namespace, str]]
) -> Iterator[str]:
    store, ledger = workspace.store, workspace.ledger
    builds = list(ledger.history(Build))
    manifest_hashes = {
        place: manifest_hash
        for build in reversed(builds)
        for place, manifest_hash in build.manifest_hashes.items()
    }
    progress = Progress("Checking stored objects", len(stored))
    for namespace, name in stored:
        manifest_hash = manifest_hashes.get(f"{namespace}/{name}")
        if not store.is_sound(namespace, name) or manifest_hash not in (
            None,
            store.manifest_hash(namespace, name),
        ):
            yield f"{store.place(namespace, name)} is not as it was written. Restore it from a backup."
        progress.advance()
    expected = {found for build in builds for found in build.objects}
    if raw := ledger.current("raw"):
        expected |= {("snapshots", file["snapshot"]) for file in raw.details["files"]}
    purged = {(o.namespace, o.name) for purge in ledger.history(Purge) for o in purge.objects}
    for namespace, name in sorted(expected - purged - set(stored)):
        yield f"{store.place(namespace, name)} is missing. Restore it from a backup."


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


def _read(path: Path, what: str) -> Any:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"{path} is over 64 MB, so it is no {what}. Check the path.")
        return json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except (ValueError, RecursionError):
        return None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A reader would see the first of two values, and the signature would cover the last."""
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError
    return fields
