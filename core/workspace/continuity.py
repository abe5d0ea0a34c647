"""Notice when the ledger is missing or has lost entries, since erased people would then return.

Three things outlive a lost or restored ledger, and are compared with it:

- `headwater.lock`, beside the settings, which is committed with them and lists the requests;
- the receipts;
- a copy of each request's and fingerprint table's line, from which that line is put back.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from typing import Any

from headwater.errors import InputError
from headwater.hashing import Key
from headwater.ledger.entries import SUPPRESSING, Receipt, Request, Suppression
from headwater.progress import log
from headwater.storage.store import replacing
from headwater.workspace.local import Workspace

LOCK_FILE = "headwater.lock"
RECEIPT = "receipt.json"

_NOTE = "Commit this file. With it, Headwater notices a ledger that is missing or out of date."
_REQUEST_AGAIN = (
    "make those requests again with `headwater erase` or `headwater requests open`. If they have"
    " been repeated under other names, move that file away."
)
_BACKUPS = "requests"  # the folder with a copy of each request's and suppression's line

Json = dict[str, Any]


class MissingLedgerError(InputError):
    """The project has a history, and its ledger is not there."""


def request_digest(request: Request, key: Key) -> str:
    """Hash what a request asks, so that the same request is known when it is made again."""
    scope = [(scope.source, scope.role) for scope in (request.scopes or [])[:1]]
    keys = [] if request.target in ("expired", "unattributed") else request.keys[:1]
    return key.hash("request", [request.action, request.target, keys, scope])


def start_lock(folder: Path) -> None:
    """Write a new project's lock file, so that it is in git before there is anything to lose."""
    if not (folder / LOCK_FILE).exists():
        _write_lock(folder, False, {})


def _write_lock(folder: Path, has_ledger: bool, requests: Json) -> None:
    content = {"note": _NOTE, "has_ledger": has_ledger, "requests": requests}
    if _read_lock(folder) != content:
        with replacing(folder / LOCK_FILE) as draft:
            draft.write_text(json.dumps(content, indent=1) + "\n")


def back_up_requests(workspace: Workspace) -> None:
    """Bring the lock file and the copies up to date with the ledger."""
    folder, saved = workspace.home / _BACKUPS, set(_saved_hashes(workspace))
    for line in workspace.ledger.lines_of(Request, Suppression):
        if line.hash not in saved:
            folder.mkdir(exist_ok=True)
            with replacing(folder / line.hash) as draft:
                draft.write_bytes(line.text)
    requests = {
        request.id: {"state": request.state, "digest": request_digest(request, workspace.key)}
        for request in workspace.ledger.requests("open", *SUPPRESSING)
    }
    listed = _read_lock(workspace.folder).get("requests", {})
    _write_lock(workspace.folder, True, requests | _missing_from_ledger(workspace, listed))


def recover(workspace: Workspace) -> None:
    """Stop if the ledger is missing, and put back any requests that it has lost."""
    saved, lock = _saved_hashes(workspace), _read_lock(workspace.folder)
    if not (hashes := set(workspace.ledger.hashes())):
        has_rows = workspace.store.names("rows")
        if lock.get("has_ledger") or any(workspace.receipts.glob("*/")) or saved or has_rows:
            raise MissingLedgerError(
                f"This project's ledger, {workspace.ledger.path}, is missing, and without it erased"
                " people would return. Restore it from a backup, or from the machine that has it."
                f" To start afresh without any requests, delete {workspace.home} and {LOCK_FILE}."
            )
        return
    if workspace.ledger.is_cut_short:
        log.warning(f"The last line of {workspace.ledger.path} is cut short, and is left out.")
    if not workspace.is_read_only:
        lost = [workspace.home / _BACKUPS / name for name in saved if name not in hashes]
        _restore_entries(workspace, lost)
        back_up_requests(workspace)


def lost_requests(workspace: Workspace) -> Iterator[str]:
    """Describe each request that the ledger does not have in the state that it had reached."""
    in_lock = _read_lock(workspace.folder).get("requests", {})
    listings = {workspace.folder / LOCK_FILE: in_lock} | _unrecorded_receipts(workspace)
    for path, listed in listings.items():
        if lost := _missing_from_ledger(workspace, listed):
            is_open = all(workspace.ledger.latest(Request, request_id) for request_id in lost)
            remedy = "repeat the erasure with `headwater erase`." if is_open else _REQUEST_AGAIN
            yield (
                f"The ledger is older than {path}, as after restoring a backup: it lacks the"
                f" outcome of {', '.join(list(lost)[:5])}. Restore the newer ledger, or {remedy}"
            )


def require_up_to_date(workspace: Workspace) -> None:
    if problem := next(lost_requests(workspace), None):
        raise InputError(problem)


def _missing_from_ledger(workspace: Workspace, listed: Json) -> Json:
    """Select the listed requests that the ledger has neither under their id nor under another."""

    def satisfies(request: Request | None, listing: Json) -> bool:
        # One that is erased again, as to replace unlearning by retraining, keeps its receipt.
        return request is not None and (listing["state"] != "erased" or request.receipt is not None)

    by_id = {request.id: request for request in workspace.ledger.requests()}
    missing = {id_: entry for id_, entry in listed.items() if not satisfies(by_id.get(id_), entry)}
    in_force = workspace.ledger.requests("open", *SUPPRESSING) if missing else []
    by_digest = {request_digest(request, workspace.key): request for request in in_force}
    repeated = {id_: by_digest.get(entry["digest"]) for id_, entry in missing.items()}
    return {id_: entry for id_, entry in missing.items() if not satisfies(repeated[id_], entry)}


def _unrecorded_receipts(workspace: Workspace) -> dict[Path, Json]:
    """Read the requests of each receipt that was signed over a ledger other than this one."""
    recorded = {entry.id for entry in workspace.ledger.history(Receipt)}
    receipts = {}
    for path in sorted(workspace.receipts.glob(f"*/{RECEIPT}")):
        with suppress(ValueError, LookupError, TypeError):  # `verify` reports a damaged one
            receipt = {} if path.parent.name in recorded else json.loads(path.read_bytes())
            if receipt and receipt["ledger"]["head"] not in workspace.ledger.hashes():
                receipts[path] = {
                    request["id"]: {"state": "erased", "digest": request.get("digest")}
                    for request in receipt["requests"]
                    if request["target"] != "unattributed"
                }
    return receipts


def _restore_entries(workspace: Workspace, copies: list[Path]) -> None:
    """Append lost lines again. An erasure comes back open, since its rows may have come back."""
    ledger, latest = workspace.ledger, dict[str, Request]()
    for line in sorted((json.loads(path.read_bytes()) for path in copies), key=itemgetter("at")):
        if line["kind"] == Request.kind:
            latest[line["topic"]] = Request.model_validate(line)
        elif workspace.store.is_intact("tables", line["table"]):
            ledger.append(Suppression.model_validate(line))
    for request in latest.values():
        known = ledger.latest(Request, request.id)
        if known and known.state in SUPPRESSING:
            continue
        reopened: Json = {"state": "open", "receipt": None, "kept": [], "kept_by": []}
        ledger.append(request.model_copy(update=reopened if request.state in SUPPRESSING else {}))
        log.warning(f"The ledger had lost an entry of request {request.id}. It was put back.")
    for path in copies:
        path.unlink(missing_ok=True)


def _saved_hashes(workspace: Workspace) -> list[str]:
    return [path.name for path in (workspace.home / _BACKUPS).glob("[!.]*")]


def _read_lock(folder: Path) -> Json:
    path = folder / LOCK_FILE
    try:
        lock: Json = json.loads(path.read_bytes()) if path.exists() else {}
        if all({"state", "digest"} <= entry.keys() for entry in lock.get("requests", {}).values()):
            return lock
    except (ValueError, AttributeError):
        pass
    raise InputError(f"{path} is damaged. Restore it from version control, or from a backup.")
