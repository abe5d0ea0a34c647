"""Notice when the ledger is missing or has lost entries, since erased people would then return.

Three things outlive a lost or restored ledger, and are compared with it:

- `headwater.lock`, beside the settings, which is committed with them and lists the requests;
- the receipts;
- a copy of each request's and fingerprint table's line, from which that line is put back.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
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
_COPIES = "requests"

Json = dict[str, Any]


class MissingLedgerError(InputError):
    """The project has a history, and its ledger is not there."""


def request_digest(request: Request, key: Key) -> str:
    """Hash what a request asks, so that the same request is known when it is made again."""
    scope = [(scope.source, scope.role) for scope in (request.scopes or [])[:1]]
    asked = [] if request.target in ("expired", "unattributed") else request.keys[:1]
    return key.hash("request", [request.action, request.target, asked, scope])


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
    folder, saved = workspace.home / _COPIES, set(_saved_hashes(workspace))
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
    _write_lock(workspace.folder, True, requests | _unsettled(workspace, listed))


def recover(workspace: Workspace) -> None:
    """Stop if the ledger is missing, and put back any requests that it has lost."""
    saved, lock = _saved_hashes(workspace), _read_lock(workspace.folder)
    if not (hashes := set(workspace.ledger.hashes())):
        has_rows = workspace.store.names("rows")
        if lock.get("has_ledger") or any(workspace.receipts.glob("*/")) or saved or has_rows:
            raise MissingLedgerError(
                f"This project's ledger, {workspace.ledger.path}, is missing, and without it erased"
                " people would return. Restore it from a backup, or from the machine that has it."
                f" To start afresh and forget every request, delete {workspace.home} and"
                f" {LOCK_FILE}."
            )
        return
    if workspace.ledger.is_cut_short:
        log.warning(f"The last line of {workspace.ledger.path} is cut short, and is left out.")
    if not workspace.is_read_only:
        _put_back(
            workspace, [workspace.home / _COPIES / name for name in saved if name not in hashes]
        )
        back_up_requests(workspace)


def lost_requests(workspace: Workspace) -> Iterator[str]:
    """Describe each request that the ledger does not have in the state that it had reached."""
    lock = _read_lock(workspace.folder).get("requests", {})
    witnesses = {workspace.folder / LOCK_FILE: lock} | _unrecorded_receipts(workspace)
    for path, listed in witnesses.items():
        if lost := _unsettled(workspace, listed):
            is_open = all(workspace.ledger.latest(Request, topic) for topic in lost)
            yield (
                f"The ledger is older than {path}, as after restoring a backup: it lacks the"
                f" outcome of {', '.join(list(lost)[:5])}. Restore the newer ledger, or "
                + (
                    "repeat the erasure with `headwater erase`."
                    if is_open
                    else "make those requests again with `headwater erase` or `headwater requests"
                    " open`. If they have been repeated under other names, move that file away."
                )
            )


def require_up_to_date(workspace: Workspace) -> None:
    if problem := next(lost_requests(workspace), None):
        raise InputError(problem)


def _unsettled(workspace: Workspace, listed: Json) -> Json:
    """Select the listed requests that the ledger has neither under their id nor under another."""
    requests = {request.id: request for request in workspace.ledger.requests()}

    def settles(request: Request | None, entry: Json) -> bool:
        if request is None or entry["state"] != "erased":
            return request is not None
        # One that is erased again, as to replace unlearning by retraining, keeps its receipt.
        return request.receipt is not None

    doubtful = {t: entry for t, entry in listed.items() if not settles(requests.get(t), entry)}
    in_force = workspace.ledger.requests("open", *SUPPRESSING) if doubtful else []
    repeats = {request_digest(request, workspace.key): request for request in in_force}
    return {t: e for t, e in doubtful.items() if not settles(repeats.get(e["digest"]), e)}


def _unrecorded_receipts(workspace: Workspace) -> dict[Path, Json]:
    """Read the requests of each receipt that was signed over a ledger other than this one."""
    recorded = {entry.id for entry in workspace.ledger.history(Receipt)}
    found = {}
    for path in sorted(workspace.receipts.glob(f"*/{RECEIPT}")):
        with suppress(ValueError, LookupError, TypeError):  # `verify` reports a damaged one
            receipt = {} if path.parent.name in recorded else json.loads(path.read_bytes())
            if receipt and receipt["ledger"]["head"] not in workspace.ledger.hashes():
                found[path] = {
                    request["id"]: {"state": "erased", "digest": request.get("digest")}
                    for request in receipt["requests"]
                    if request["target"] != "unattributed"
                }
    return found


def _put_back(workspace: Workspace, copies: list[Path]) -> None:
    """Append lost lines again. An erasure comes back open, since its rows may have come back."""
    ledger, latest = workspace.ledger, dict[str, Request]()
    for line in sorted((json.loads(path.read_bytes()) for path in copies), key=lambda e: e["at"]):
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
    return [path.name for path in (workspace.home / _COPIES).glob("[!.]*")]


def _read_lock(folder: Path) -> Json:
    path = folder / LOCK_FILE
    try:
        lock: Json = json.loads(path.read_bytes()) if path.exists() else {}
        if all({"state", "digest"} <= entry.keys() for entry in lock.get("requests", {}).values()):
            return lock
    except (ValueError, AttributeError):
        pass
    raise InputError(f"{path} is damaged. Restore it from version control, or from a backup.")
