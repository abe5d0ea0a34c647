"""Issue the receipt for an erasure. It holds ids, hashes, file names and counts, and no person."""

import json
import secrets
from collections.abc import Container, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from headwater.audit import Json
from headwater.audit.erasure.beyond_reach import beyond_reach
from headwater.audit.erasure.conflicts import describe_protection
from headwater.audit.erasure.registry import version_label
from headwater.audit.erasure.signing import signed
from headwater.audit.erasure.verification import leftovers, search
from headwater.audit.matching import rows_per_request, rows_under, with_kept_rows
from headwater.audit.outside_models import awaited_models
from headwater.audit.reports import render
from headwater.audit.requests import amend, awaiting_retraining, find_request
from headwater.audit.trace import SECTIONS
from headwater.errors import HeadwaterError
from headwater.hashing import digest_file
from headwater.ledger.entries import SUPPRESSING, Build, Purge, Receipt, Request
from headwater.lineage.releases import describe_release, model_specs, releases_of
from headwater.lineage.restrictions import Restrictions, as_trained, covered_by, unlearned_from
from headwater.steps.contract import Context
from headwater.workspace.continuity import RECEIPT, request_digest

FORMAT = 1
PAGE = "receipt.html"


def issue_receipt(
    context: Context,
    not_rebuilt: Mapping[str, str],
    unread_files: Sequence[str],
    clean_export: str | None,
) -> Path:
    """Search the project once more and, if nothing is found, close the requests being erased."""
    workspace, ledger = context.workspace, context.workspace.ledger
    requests, erasures = ledger.requests("erasing"), ledger.requests(*SUPPRESSING)
    if (result := search(context, erasures)).locations:
        raise HeadwaterError(f"No receipt was issued. {next(leftovers(context, erasures))}")
    contents = _contents(context, requests, not_rebuilt, result.on_server)
    contents |= {"checked": result.checked, "clean_export": clean_export}
    contents["beyond_reach"] = beyond_reach(context, requests, unread_files)
    contents["beyond_reach"]["kept_by_server"] = result.on_server
    hashes = ledger.hashes()
    contents["ledger"] = {"entries": len(hashes), "head": hashes[-1]}
    receipt = signed(contents, workspace.key)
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
    context: Context,
    requests: Sequence[Request],
    not_rebuilt: Mapping[str, str],
    remaining: Container[str],
) -> Json:
    """Describe the requests, what was deleted and kept, and what became of each model."""
    workspace = context.workspace
    ids = {request.id for request in requests}
    opened = min(entry.number for entry in workspace.ledger.history(Request) if entry.id in ids)
    purges = [p for p in workspace.ledger.history(Purge) if not ids.isdisjoint(p.requests)]
    checkpoints = filter(None, map(workspace.ledger.current, model_specs(workspace)))
    models = [_describe_model(context, checkpoint, opened) for checkpoint in checkpoints]
    counts = [rows.height for rows in rows_per_request(workspace, requests).values()]
    unlearned = {request.id for request in awaiting_retraining(workspace)}
    fields = {"target", "received", "deadline", "reference", "contents"}
    return {
        "format": FORMAT,
        "id": f"e-{secrets.token_hex(4)}",
        "project": context.settings.name,
        "issued_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "method": requests[-1].method,
        "requests": [
            {"id": request.id, "rows": count, "digest": request_digest(request, workspace.key)}
            | request.model_dump(mode="json", include=fields)
            | {"awaits_model": bool(awaited_models(workspace, request))}
            | {"awaits_retraining": request.id in unlearned}
            for request, count in zip(requests, counts, strict=True)
        ],
        "rows": rows_under(workspace, requests).height,
        "kept": [_describe_kept(context, request) for request in requests if request.kept],
        "removed": _describe_removed(context, purges[::-1], remaining),
        "models": models,
        "not_rebuilt": dict(not_rebuilt),
        "tokens_retrained": sum(model["tokens_retrained"] for model in models),
        "tokens_total": sum(model["tokens_total"] for model in models),
    }


def _describe_kept(context: Context, request: Request) -> Json:
    rows = rows_under(context.workspace, with_kept_rows([request]))
    return {
        "request": request.id,
        "rows": rows.filter(~covered_by([request])).height,
        "by": [describe_protection(find_request(context, id_)) for id_ in request.kept_by],
    }


def _describe_removed(context: Context, purges: Sequence[Purge], remaining: Container[str]) -> Json:
    """List what the purges named and is now gone. An interrupted erasure has several."""
    named = dict.fromkeys(removed for purge in purges for removed in purge.objects)
    objects = [o for o in named if not context.workspace.store.has(o.namespace, o.name)]
    versions: dict[str, list[Json]] = {section: [] for section in SECTIONS.values()}
    for removed in objects:
        if removed.asset and (section := SECTIONS.get(removed.namespace)):
            versions[section].append({"asset": removed.asset, "version": removed.name})
    registered = sorted({version for purge in purges for version in purge.registered})
    registered = [version for version in registered if version_label(*version) not in remaining]
    return versions | {
        "registry": [{"name": name, "version": version} for name, version in registered],
        "other_objects": len(objects) - sum(map(len, versions.values())),
        "cache_entries": sum(purge.cache_entries for purge in purges),
    }


def _describe_model(context: Context, build: Build, opened: int) -> Json:
    """Describe a model's fate, and how much of it was trained since the ledger entry `opened`."""
    workspace, ledger = context.workspace, context.workspace.ledger
    earlier = [old for old in ledger.history(Build, build.asset) if old.number < opened]
    trained_before = {name for old in earlier for name in old.intermediates}
    total = int(build.metrics["tokens"])
    reused = sum(tokens for name, tokens in build.intermediates.items() if name in trained_before)
    is_all_reused = build.intermediates and trained_before.issuperset(build.intermediates)
    erased = Restrictions.of(ledger.requests("erasing"))
    releases = releases_of(workspace, context.settings, build.asset)
    # Find the last champion that these rows reached, unless it had left before the request.
    since = [release for release in releases if release.number > opened]
    since += [release for release in releases if release.number < opened][:1]
    champions = {r.champion.build: r.champion for r in since if r.champion}.values()
    tainted = (c for c in champions if erased.tainted_rows(workspace, ledger.build(c.build)))
    deleted_champion = next(tainted, None)
    if erased.tainted_rows(workspace, build):
        state = "deleted"
    elif _unlearned_erased_rows(context, build):
        state = "approximately unlearned"
    elif as_trained(workspace, build).number < opened or is_all_reused:
        state = "champion deleted" if deleted_champion else "unaffected"
    else:
        state = "retrained"
    unlearning = build.details.get("unlearning") if state == "approximately unlearned" else None
    retrained = total - reused if state == "retrained" else 0
    return {
        "asset": build.asset,
        **({"unlearning": unlearning} if unlearning else {}),
        "state": state,
        # Another trainer need not repeat itself, so only the rows are those of a fresh project.
        **({"guarantee": "same rows"} if build.fingerprint.parameters.get("trainer") else {}),
        "version": None if state == "deleted" else build.version,
        "tokens_retrained": unlearning["tokens"] if unlearning else retrained,
        "tokens_total": total,
        "deleted_champion": deleted_champion and deleted_champion.registry_version,
        "release": describe_release(releases[0]) if releases else None,
    }


def _unlearned_erased_rows(context: Context, build: Build) -> bool:
    rows = rows_under(context.workspace, context.workspace.ledger.requests("erasing"))
    return bool(unlearned_from(context.workspace, build).is_in(rows["id"].implode()).any())
