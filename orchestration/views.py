"""Describe a project and its builds as JSON values, importing nothing heavy."""

import json
from typing import Any

from headwater.assets.graph import graph_of, require_known
from headwater.assets.steps.imported_policy import TAINTED, awaits_import
from headwater.audit.outside_models import awaiting_models
from headwater.audit.requests import describe_requests, draft_expiry, pending_requests
from headwater.ledger.entries import Build, CheckRun
from headwater.lineage.releases import (
    describe_release,
    is_tainted,
    last_release,
    model_specs,
    releases_of,
)
from headwater.lineage.restrictions import is_approximate
from headwater.steps.contract import Context
from headwater.steps.freshness import AssetStatus, asset_statuses
from headwater.storage.store import FINDINGS, REPORT

_SHOWN_DETAILS = (
    "files", "models", "disclosure", "approvals", "verdict", "reason", "unlearning", "method",
    "notes", "sites", "conditions", "deployment",
)  # fmt: skip


def statuses_of(context: Context) -> dict[str, AssetStatus]:
    statuses = asset_statuses(graph_of(context), context)
    return statuses | (
        {"policy": AssetStatus("blocked", TAINTED)} if awaits_import(context) else {}
    )


def describe_project(context: Context) -> dict[str, Any]:
    workspace, assets = context.workspace, {}
    for name, status in statuses_of(context).items():
        build = workspace.ledger.current(name)
        assets[name] = {
            "state": status.state,
            "reason": status.reason,
            "version": build and build.version,
            "rows": build and build.counts and build.counts.rows,
        }
    models, requests = {}, pending_requests(workspace)
    for asset in model_specs(context.workspace):
        if release := last_release(workspace, context.settings, asset):
            champion = release.champion
            tainted = champion and is_tainted(workspace, context.settings, champion)
            build = workspace.ledger.build(champion.build) if champion else None
            approximate = build and is_approximate(workspace, build)
            models[asset] = describe_release(release) | {
                "champion_tainted": bool(tainted),
                "champion_approximate": bool(approximate),
            }
    awaiting = [request.id for request in awaiting_models(workspace)]
    return {
        "name": context.settings.name,
        "mlflow_uri": context.tracker.uri,
        "assets": assets,
        "models": models,
        "open_requests": [*(request.id for request in requests), *awaiting],
        "awaiting_models": awaiting,
        "awaiting_erasure": [
            {"id": r.id, "state": "open" if r.state == "erased" else r.state}
            | {"deadline": str(r.deadline)}
            for r in requests
            if r.action == "erase"
        ],
        "expired_rows": _expired_rows(context),
    }


def _expired_rows(context: Context) -> int:
    if not any(source.retention_days for source in context.settings.sources.values()):
        return 0
    expiry = draft_expiry(context)
    return int(describe_requests(context, [expiry])[0]["rows"]) if expiry else 0


def _compared(context: Context, evaluation: Build) -> dict[str, dict[str, str | None]]:
    """Return the registry versions of the `candidate` and `champion` that were compared."""
    fingerprint, versions = evaluation.fingerprint, {}
    for asset in model_specs(context.workspace):
        releases = reversed(releases_of(context.workspace, context.settings, asset))
        numbers = {r.candidate.version: r.candidate.registry_version for r in releases}
        if asset in fingerprint.inputs:
            versions[asset] = {
                "candidate": numbers.get(fingerprint.inputs[asset]),
                "champion": numbers.get(fingerprint.parameters["champions"].get(asset)),
            }
    return versions


def find_build(context: Context, asset: str, latest: bool) -> Build:
    """Return an asset's current build or, with `latest`, the last one that was checked."""
    ledger = context.workspace.ledger
    # An asset that ran under an override can be looked at, though the settings leave it off.
    if (check_run := ledger.latest(CheckRun, asset)) is None:
        require_known(graph_of(context), asset)
    return ledger.build(check_run.build) if latest and check_run else context.current(asset)


def describe_build(context: Context, build: Build) -> dict[str, Any]:
    check_run = context.workspace.ledger.check_run_of(build)
    results = check_run.results if check_run else []
    path = context.workspace.store.folder(build.namespace, build.version)
    return {
        "asset": build.asset,
        "version": build.version,
        "built_at": build.at and build.at.isoformat(timespec="seconds"),
        "seconds": build.seconds,
        "mlflow_run_id": build.mlflow_run_id,
        "code_version": build.fingerprint.code,
        "inputs": build.fingerprint.inputs,
        "path": str(path),
        "purged": context.purged_by(build) is not None,
        "computed": build.computed,
        "cached": build.cached,
        **({"report": str(path / REPORT)} if (path / REPORT).exists() else {}),
        **(build.counts.model_dump() if build.counts else {}),
        **({"base": build.base.name} if build.base else {}),
        "metrics": build.metrics,
        **({"compared": _compared(context, build)} if build.asset == "evaluation" else {}),
        **(json.loads((path / FINDINGS).read_bytes()) if (path / FINDINGS).exists() else {}),
        "checks": [
            result.model_dump(exclude={"blames_input", "holds_release"}) for result in results
        ],
        **{name: build.details[name] for name in _SHOWN_DETAILS if name in build.details},
    }
