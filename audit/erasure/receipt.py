"""The receipt for an erasure. It holds ids, hashes, file names and counts, and names nobody."""

import json
import secrets
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from headwater.audit.erasure.beyond_reach import beyond_reach
from headwater.audit.erasure.conflicts import describe_protection
from headwater.audit.erasure.signing import signed
from headwater.audit.erasure.verification import leftovers, search
from headwater.audit.matching import count_each, rows_under
from headwater.audit.reports import render
from headwater.audit.requests import amend, find_request
from headwater.errors import HeadwaterError
from headwater.hashing import digest_file
from headwater.ledger.entries import SUPPRESSING, Build, Purge, Receipt, Request
from headwater.lineage.releases import describe_release, model_specs, releases_of
from headwater.lineage.restrictions import Restrictions, as_trained, covered_by, unlearned_from
from headwater.steps.contract import Context
from headwater.workspace.continuity import RECEIPT, request_digest

FORMAT = 1
PAGE = "receipt.html"

Json = dict[str, Any]


def issue_receipt(
    context: Context, not_rebuilt: Mapping[str, str], unread_files: Sequence[str]
) -> Path:
    """Search the project once more and, if nothing is found, close the requests being erased."""
    workspace, ledger = context.workspace, context.workspace.ledger
    requests, everything = ledger.requests("erasing"), ledger.requests(*SUPPRESSING)
    if (found := search(context, everything)).places:
        raise HeadwaterError(f"No receipt was issued. {next(leftovers(context, everything))}")
    contents = _contents(context, requests, not_rebuilt) | {
        "checked": found.checked,
        "beyond_reach": beyond_reach(context, requests, unread_files),
    }
    hashes = ledger.hashes()
    receipt = signed(
        contents | {"ledger": {"entries": len(hashes), "head": hashes[-1]}}, workspace.key
    )
    folder = workspace.receipts / str(receipt["id"])
    for other in list(workspace.receipts.glob("*/")):
        if not ledger.latest(Receipt, other.name) and _is_draft(other / RECEIPT, hashes):
            workspace.drop_receipt(other.name)
    with workspace.store.scratch() as draft:
        (draft / RECEIPT).write_text(json.dumps(receipt, indent=2) + "\n")
        (draft / PAGE).write_text(render("receipt", **receipt), encoding="utf-8")
        files = {name: digest_file(draft / name) for name in (RECEIPT, PAGE)}
        workspace.keep_receipt(folder.name, draft)
    ids = [request.id for request in requests]
    ledger.append(Receipt(id=receipt["id"], requests=ids, files=files))
    amend(context, requests, state="erased", receipt=receipt["id"])
    return folder / RECEIPT


def _is_draft(receipt: Path, hashes: Sequence[str]) -> bool:
    """Whether a receipt that the ledger lacks is from an interrupted erasure of this history."""
    content = receipt.read_bytes() if receipt.is_file() else b""
    return any(head.encode() in content for head in hashes)


def _contents(
    context: Context, requests: Sequence[Request], not_rebuilt: Mapping[str, str]
) -> Json:
    workspace = context.workspace
    ids = {request.id for request in requests}
    opened = min(entry.number for entry in workspace.ledger.history(Request) if entry.id in ids)
    purges = [p for p in workspace.ledger.history(Purge) if not ids.isdisjoint(p.requests)]
    models = [
        found
        for asset in model_specs(context.workspace)
        if (found := _model(context, asset, opened))
    ]
    return {
        "format": FORMAT,
        "id": f"e-{secrets.token_hex(4)}",
        "project": context.settings.name,
        "issued_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "method": requests[-1].method,
        "requests": [
            {"id": request.id, "rows": count, "digest": request_digest(request, workspace.key)}
            | request.model_dump(
                mode="json", include={"target", "received", "deadline", "reference"}
            )
            for request, count in zip(requests, count_each(workspace, requests), strict=True)
        ],
        "rows": rows_under(workspace, requests).height,
        "kept": [_kept(context, request) for request in requests if request.kept],
        "removed": _removed(context, purges[::-1]),
        "models": models,
        "not_rebuilt": dict(not_rebuilt),
        "tokens_retrained": sum(model["tokens_retrained"] for model in models),
        "tokens_total": sum(model["tokens_total"] for model in models),
    }


def _kept(context: Context, request: Request) -> Json:
    rows = rows_under(context.workspace, [request.model_copy(update={"kept": []})])
    return {
        "request": request.id,
        "rows": rows.filter(~covered_by([request])).height,
        "by": [describe_protection(find_request(context, topic)) for topic in request.kept_by],
    }


def _removed(context: Context, purges: Sequence[Purge]) -> Json:
    """List what the purges named and is now gone. An interrupted erasure has several."""
    named = dict.fromkeys(removed for purge in purges for removed in purge.objects)
    objects = [o for o in named if not context.workspace.store.has(o.namespace, o.name)]
    versions = {
        section: [
            {"asset": o.asset, "version": o.name}
            for o in objects
            if o.asset and o.namespace == namespace
        ]
        for section, namespace in {
            "datasets": "rows",
            "models": "weights",
            "reports": "documents",
        }.items()
    }
    registered = sorted({version for purge in purges for version in purge.registered})
    return versions | {
        "registry": [{"name": name, "version": version} for name, version in registered],
        "other_objects": len(objects) - sum(map(len, versions.values())),
        "cache_entries": sum(purge.cache_entries for purge in purges),
    }


def _model(context: Context, asset: str, opened: int) -> Json | None:
    """The current model, and how much of it was trained since the ledger's entry `opened`."""
    workspace = context.workspace
    if not (build := workspace.ledger.current(asset)):
        return None
    earlier = [own for own in workspace.ledger.history(Build, asset) if own.number < opened]
    known = {name for own in earlier for name in own.intermediates}
    total = int(build.metrics["tokens"])
    reused = sum(tokens for name, tokens in build.intermediates.items() if name in known)
    erased = Restrictions.of(workspace.ledger.requests("erasing"))
    releases = releases_of(workspace, context.settings, asset)
    # The last champion that these rows reached, unless it had left before the request was made.
    since = [r for r in releases if r.number > opened] + [r for r in releases if r.number < opened][
        :1
    ]
    champions = {r.champion.build: r.champion for r in since if r.champion}
    lost = next(
        (
            c
            for n, c in champions.items()
            if erased.tainted_rows(workspace, workspace.ledger.build(n))
        ),
        None,
    )
    if erased.tainted_rows(workspace, build):
        state = "deleted"
    elif _unlearned_these(context, build):
        state = "approximately unlearned"
    elif as_trained(workspace, build).number < opened or (
        build.intermediates and known.issuperset(build.intermediates)
    ):
        state = "champion deleted" if lost else "unaffected"
    else:
        state = "retrained"
    unlearning = build.details.get("unlearning") if state == "approximately unlearned" else None
    retrained = total - reused if state == "retrained" else 0
    return {
        "asset": asset,
        **({"unlearning": unlearning} if unlearning else {}),
        "state": state,
        "version": None if state == "deleted" else build.version,
        "tokens_retrained": unlearning["tokens"] if unlearning else retrained,
        "tokens_total": total,
        "deleted_champion": lost and lost.registry_version,
        "release": describe_release(releases[0]) if releases else None,
    }


def _unlearned_these(context: Context, build: Build) -> bool:
    rows = rows_under(context.workspace, context.workspace.ledger.requests("erasing"))
    return bool(unlearned_from(context.workspace, build).is_in(rows["id"].implode()).any())
