"""What is known about one model, for its card and for an audit. It holds no row's text."""

from typing import Any

import polars as pl

from headwater import __version__
from headwater.audit.privacy_tests import privacy_tests
from headwater.audit.registry import erasure_status
from headwater.audit.reports import render
from headwater.audit.trace import registry_places, sources_of
from headwater.audit.versions import evaluation_of
from headwater.ledger.entries import Build
from headwater.lineage.releases import registered_name
from headwater.lineage.restrictions import as_trained, learned_from, upstream_of
from headwater.steps.contract import Context

Json = dict[str, Any]


def model_card(context: Context, checkpoint: Build) -> str:
    model, declared = model_facts(context, checkpoint), context.settings.declarations
    return render("pack/model_card.md", model=model, declared=declared, release=__version__)


def model_facts(context: Context, checkpoint: Build) -> Json:
    workspace, settings = context.workspace, checkpoint.fingerprint.parameters
    base, spec = checkpoint.base, checkpoint.model
    assert spec, "only a registered asset has a card"
    upstream = upstream_of(workspace, checkpoint)
    own_data = map(workspace.ledger.build, as_trained(workspace, checkpoint).ancestors.values())
    rows = learned_from(workspace, checkpoint).select("source", "people", "time").collect()
    people = rows.select("people").explode("people").drop_nulls().unnest("people")["pseudonym"]
    tokens, weights = int(checkpoint.metrics["tokens"]), base and base.weights
    return {
        "asset": checkpoint.asset,
        "name": registered_name(context.workspace, context.settings, checkpoint.asset),
        "version": checkpoint.version,
        "registered": registry_places(context, checkpoint),
        "built": f"{checkpoint.at:%Y-%m-%d}",
        "stored": workspace.store.has("weights", checkpoint.version),
        "erasure_status": erasure_status(context, checkpoint),
        "task": spec.task,
        "description": spec.description,
        "base": base.name if base else "no pretrained model",
        "revision": base and base.revision,
        "base_sha256": settings.get("base_sha256"),
        "method": checkpoint.details.get("method")
        or ", then ".join(settings.get("recipe") or [f"Bradley-Terry ({settings['kind']})"]),
        "writes_text": bool(settings.get("minimize")),  # only what it writes itself is minimized
        "code_version": checkpoint.fingerprint.code,
        "examples": int(checkpoint.metrics["examples"]),
        "tokens": tokens,
        # The usual estimate for full training. An adapter takes about two thirds of it.
        "flop": 6.0 * weights * tokens if weights and tokens else None,
        "rows": rows.height,
        "people": people.n_unique(),
        "rows_without_people": rows.filter(pl.col("people").list.len() == 0).height,
        "latest_row": rows.select(pl.col("time").max().dt.to_string("%Y-%m-%d")).item(),
        "sources": [own | origin_of(context, own["name"]) for own in sources_of(upstream, rows)],
        "datasets": {own.asset: own.version for own in own_data if own.namespace == "rows"},
        "evaluation": (metrics := evaluation_of(context, checkpoint)),
        "privacy_tests": privacy_tests(context.workspace, checkpoint, metrics),
    }


def origin_of(context: Context, source: str) -> Json:
    own = context.settings.sources.get(source)
    return {"origin": own and own.origin, "generated_by": own and own.generated_by}
