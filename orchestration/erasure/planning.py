"""Say what an erasure would delete, and what it would cost."""

from collections.abc import Iterator, Sequence
from typing import Any

from headwater.assets.graph import graph_of
from headwater.audit.erasure.conflicts import conflicts_of
from headwater.audit.outside_models import describe_import, imported_policy, imports_reached
from headwater.audit.requests import describe_requests
from headwater.audit.trace import trace_rows
from headwater.ledger.entries import Build, ErasureMethod, Request
from headwater.lineage.releases import fallback_champion, last_release, model_specs
from headwater.lineage.restrictions import Restrictions, cutoffs
from headwater.orchestration.erasure.sequence import expand_requests, method_for
from headwater.steps.contract import Context

Json = dict[str, Any]


def plan_erasure(context: Context, chosen: Sequence[Request], method: ErasureMethod | None) -> Json:
    """Describe what an erasure would do. `tokens_retrained` counts the shards that it reaches."""
    conflicts = conflicts_of(context, chosen)
    kept = {conflict.request.id: conflict.kept for conflict in conflicts}
    expanded = expand_requests(context, chosen)
    requests = [r.model_copy(update={"kept": kept.get(r.id, r.kept)}) for r in expanded]
    trace = trace_rows(context, requests)
    specs = model_specs(context.workspace)
    models = filter(None, map(context.workspace.ledger.current, specs))
    reached = [model for model in trace["models"] if model["current"] and model["asset"] in specs]
    imported = list(map(describe_import, imports_reached(context.workspace, requests)))
    if imported_policy(context.workspace):  # which is not trained here
        reached = [model for model in reached if model["asset"] != "policy"]
    described = zip(describe_requests(context, requests), requests, strict=True)
    return trace | {
        "requests": [facts | _unless_recorded(request) for facts, request in described],
        "method": method_for(context, method),
        "kept": [conflict.describe() for conflict in conflicts],
        "cutoffs": {
            source: day.isoformat()
            for request in chosen
            if request.target == "expired"
            for source, day in cutoffs(request).items()
        },
        "champions": list(_champions_lost(context, requests)),
        "imported_models": imported,
        "receipt": None,
        "tokens_retrained": sum(model["tokens"] for model in reached),
        "tokens_total": int(sum(model.metrics["tokens"] for model in models)),
        "minutes": _rebuild_seconds(context, reached) / 60 if trace["rows"] else 0.0,
    }


def _rebuild_seconds(context: Context, reached: Sequence[Json]) -> float:
    """Estimate an erasure's time from each step's last, and from each model's speed in training."""
    ledger, seconds = context.workspace.ledger, 0.0
    tokens = {model["asset"]: model["tokens"] for model in reached}
    for build in filter(None, map(ledger.current, graph_of(context))):
        trained = (b for b in ledger.history(Build, build.asset) if _tokens_trained(b))
        if last := next(trained, None):
            seconds += last.seconds * tokens.get(build.asset, 0) / _tokens_trained(last)
        else:
            seconds += build.seconds
    return seconds


def _tokens_trained(build: Build) -> float:
    return build.metrics.get("tokens_trained_now", build.metrics.get("tokens", 0))


def _champions_lost(context: Context, requests: Sequence[Request]) -> Iterator[Json]:
    """Yield each champion that would be deleted, with the earlier one that could stand in."""
    workspace, settings = context.workspace, context.settings
    erased = Restrictions.of(list(requests))
    for asset in model_specs(context.workspace):
        release = last_release(workspace, settings, asset)
        champion = release and release.champion
        if champion and erased.tainted_rows(workspace, workspace.ledger.build(champion.build)):
            fallback = fallback_champion(workspace, settings, asset, requests)
            yield {
                "asset": asset,
                "name": champion.name,
                "version": champion.registry_version,
                "fallback": fallback and fallback.registry_version,
            }


def _unless_recorded(request: Request) -> Json:
    return {} if request.number else {"id": None, "state": "new"}
