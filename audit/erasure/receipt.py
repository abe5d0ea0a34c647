"""The receipt for an erasure. It holds ids, hashes, file names and counts, and names nobody."""

import json
import secrets
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import polars as pl

from headwater.audit.erasure.signing import signed
from headwater.audit.matching import count_each, rows_under
from headwater.audit.reports import render
from headwater.audit.trace import exports_of, places_of
from headwater.hashing import digest_file
from headwater.ledger.entries import Build, Purge, Receipt, Request
from headwater.releases import MODEL_ASSETS, describe_release, last_release
from headwater.restrictions import Restrictions, as_trained, unlearned_from
from headwater.steps.contract import Context

FORMAT = 1
JSON, PAGE = "receipt.json", "receipt.html"

Json = dict[str, Any]


def issue_receipt(context: Context, not_rebuilt: Mapping[str, str]) -> Path:
    """Close every request that is being erased."""
    workspace, ledger = context.workspace, context.workspace.ledger
    requests = ledger.requests("erasing")
    receipt = signed(_contents(context, requests, not_rebuilt), workspace.key)
    folder = workspace.receipts / str(receipt["id"])
    for other in list(workspace.receipts.glob("*/")):
        if not ledger.latest(Receipt, other.name) and _is_for(other / JSON, requests):
            workspace.drop_receipt(other.name)  # an interrupted erasure's, which this replaces
    with workspace.store.scratch() as draft:
        (draft / JSON).write_text(json.dumps(receipt, indent=2) + "\n")
        (draft / PAGE).write_text(render("receipt", **receipt), encoding="utf-8")
        files = {name: digest_file(draft / name) for name in (JSON, PAGE)}
        workspace.keep_receipt(folder.name, draft)
    ids = [request.topic for request in requests]
    ledger.append(Receipt(topic=receipt["id"], requests=ids, files=files))
    for request in requests:
        ledger.append(request.model_copy(update={"state": "erased", "receipt": receipt["id"]}))
    return folder / JSON


def _is_for(receipt: Path, requests: Sequence[Request]) -> bool:
    return receipt.is_file() and any(r.topic.encode() in receipt.read_bytes() for r in requests)


def _contents(
    context: Context, requests: Sequence[Request], not_rebuilt: Mapping[str, str]
) -> Json:
    workspace = context.workspace
    rows, hashes = rows_under(workspace, requests), workspace.ledger.hashes()
    ids = {request.topic for request in requests}
    opened = min(entry.number for entry in workspace.ledger.history(Request) if entry.topic in ids)
    purges = [p for p in workspace.ledger.history(Purge) if not ids.isdisjoint(p.requests)]
    models = [found for asset in MODEL_ASSETS if (found := _model(context, asset, opened))]
    return {
        "format": FORMAT,
        "id": f"e-{secrets.token_hex(4)}",
        "project": context.settings.name,
        "issued_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "method": requests[-1].method,
        "requests": [
            {"id": request.topic, "rows": count}
            | request.model_dump(mode="json", include={"target", "received", "deadline"})
            for request, count in zip(requests, count_each(workspace, requests), strict=True)
        ],
        "rows": rows.height,
        "removed": _removed(purges[::-1]),
        "models": models,
        "not_rebuilt": dict(not_rebuilt),
        "tokens_retrained": sum(model["tokens_retrained"] for model in models),
        "tokens_total": sum(model["tokens_total"] for model in models),
        "beyond_reach": {
            "source_files": places_of(rows),
            "exports": exports_of(context, rows["id"]),
            "endpoints": _endpoints(context),
            "rows_without_people": _rows_without_people(context, requests),
            **({"working_copies": copies} if (copies := workspace.other_copies()) else {}),
        },
        "ledger": {"entries": len(hashes), "head": hashes[-1]},
    }


def _removed(purges: Sequence[Purge]) -> Json:
    """An erasure that was interrupted has several entries."""
    objects = list(dict.fromkeys(removed for purge in purges for removed in purge.objects))
    versions = {
        section: [
            {"asset": o.asset, "version": o.name} for o in objects if o.asset and o.shelf == shelf
        ]
        for section, shelf in {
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
    known = {name for own in earlier for name in own.parts}
    total = int(build.metrics["tokens"])
    reused = sum(tokens for name, tokens in build.parts.items() if name in known)
    if Restrictions.of(workspace.ledger.requests("erasing")).tainted_rows(workspace, build):
        state = "deleted"
    elif _unlearned_these(context, build):
        state = "approximately unlearned"
    elif as_trained(workspace, build).number < opened or (
        build.parts and known.issuperset(build.parts)
    ):
        state = "unaffected"
    else:
        state = "retrained"
    release = last_release(workspace, context.settings, asset)
    unlearning = build.details.get("unlearning") if state == "approximately unlearned" else None
    retrained = total - reused if state == "retrained" else 0
    return {
        "asset": asset,
        **({"unlearning": unlearning} if unlearning else {}),
        "state": state,
        "version": None if state == "deleted" else build.version,
        "tokens_retrained": unlearning["tokens"] if unlearning else retrained,
        "tokens_total": total,
        "release": release and describe_release(release),
    }


def _unlearned_these(context: Context, build: Build) -> bool:
    rows = rows_under(context.workspace, context.workspace.ledger.requests("erasing"))
    return bool(unlearned_from(context.workspace, build).is_in(rows["id"].implode()).any())


def _endpoints(context: Context) -> list[str]:
    urls = (access.url for access in context.settings.language_models.values())
    return sorted({urlsplit(url).netloc for url in urls if url})


def _rows_without_people(context: Context, requests: Sequence[Request]) -> int:
    """Any of them might be the subject's."""
    raw = context.workspace.ledger.latest(Build, "raw")
    if not raw or all(request.target != "subject" for request in requests):
        return 0
    return context.table(raw, "index").filter(pl.col("people").list.len() == 0).height
