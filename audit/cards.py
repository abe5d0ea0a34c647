"""Collect the facts about one model, for its card and the audit pack. They hold no row's text."""

import polars as pl

from headwater import __version__
from headwater.audit import Json
from headwater.audit.privacy_tests import privacy_tests
from headwater.audit.registry import erasure_status
from headwater.audit.reports import render
from headwater.audit.trace import registrations, sources_of
from headwater.audit.versions import data_versions, evaluation_of
from headwater.ledger.entries import Build
from headwater.lineage.releases import registered_name
from headwater.lineage.restrictions import learned_from, upstream_of
from headwater.steps.contract import Context


def model_cards(context: Context, checkpoint: Build) -> tuple[str, str]:
    """Return the card that goes among a model's files, and a summary of it for the registry."""
    facts = {"model": model_facts(context, checkpoint), "declared": context.settings.declarations}
    card = render("pack/model_card.md", release=__version__, **facts)
    return card, render("registry_card.md", **facts)


def model_facts(context: Context, checkpoint: Build) -> Json:
    workspace, parameters = context.workspace, checkpoint.fingerprint.parameters
    base, spec = checkpoint.base, checkpoint.model
    assert spec, "only a registered asset has a card"
    evaluation = evaluation_of(context, checkpoint)
    rows = learned_from(workspace, checkpoint).select("source", "people", "time").collect()
    sources = sources_of(upstream_of(workspace, checkpoint), rows)
    people = rows["people"].explode().drop_nulls().struct.field("pseudonym")
    tokens, weights = int(checkpoint.metrics["tokens"]), base and base.weights
    return {
        "asset": checkpoint.asset,
        "name": registered_name(workspace, context.settings, checkpoint.asset),
        "version": checkpoint.version,
        "registered": registrations(context, checkpoint),
        "built": f"{checkpoint.at:%Y-%m-%d}",
        "stored": workspace.store.has("weights", checkpoint.version),
        "erasure_status": erasure_status(context, checkpoint),
        "task": spec.task,
        "description": spec.description,
        "base": base.name if base else "no pretrained model",
        "revision": base and base.revision,
        "base_sha256": parameters.get("base_sha256"),
        "method": checkpoint.details.get("method")
        or ", then ".join(parameters.get("recipe") or [f"Bradley-Terry ({parameters['kind']})"]),
        "writes_text": bool(parameters.get("minimize")),  # set if it trains on text that it wrote
        "code_version": checkpoint.fingerprint.code,
        "examples": int(checkpoint.metrics["examples"]),
        "tokens": tokens,
        # The usual estimate for full training. An adapter takes about two thirds of it.
        "flop": 6.0 * weights * tokens if weights and tokens else None,
        "rows": rows.height,
        "people": people.n_unique(),
        "rows_without_people": rows.filter(pl.col("people").list.len() == 0).height,
        "latest_row": rows.select(pl.col("time").max().dt.to_string("%Y-%m-%d")).item(),
        "sources": [source | origin_of(context, source["name"]) for source in sources],
        "datasets": data_versions(context, checkpoint),
        "evaluation": evaluation,
        "privacy_tests": privacy_tests(workspace, checkpoint, evaluation),
    }


def origin_of(context: Context, name: str) -> Json:
    source = context.settings.sources.get(name)
    return {"origin": source and source.origin, "generated_by": source and source.generated_by}
