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
from headwater.releases import registered_name
from headwater.restrictions import as_trained, learned_from, upstream_of
from headwater.steps.contract import Context

Json = dict[str, Any]

_TASKS = {
    "policy": ("text-generation", "A chat model tuned on feedback"),
    "reward_model": ("text-ranking", "A reward model, which scores a reply to a prompt"),
    "agent_policy": ("text-generation", "A language model that takes actions, tuned on episodes"),
    "control_policy": (
        "reinforcement-learning",
        "A policy from observations to continuous actions",
    ),
    "fair_reward": ("classification", "A Bayesian scorer that is held to treat two groups alike"),
    "federated_reward": (
        "classification",
        "A scorer trained at several sites, which kept their rows",
    ),
    "elicitation": ("ranking", "One person's utility, learned from their choices"),
}


def model_card(context: Context, checkpoint: Build) -> str:
    model, declared = model_facts(context, checkpoint), context.settings.declarations
    return render("pack/model_card.md", model=model, declared=declared, release=__version__)


def model_facts(context: Context, checkpoint: Build) -> Json:
    workspace, settings = context.workspace, checkpoint.recipe.parameters
    upstream = upstream_of(workspace, checkpoint)
    own_data = map(workspace.ledger.build, as_trained(workspace, checkpoint).ancestors.values())
    rows = learned_from(workspace, checkpoint).select("source", "people", "time").collect()
    people = rows.select("people").explode("people").drop_nulls().unnest("people")["pseudonym"]
    tokens, weights = int(checkpoint.metrics["tokens"]), checkpoint.details.get("base_weights")
    return {
        "asset": checkpoint.topic,
        "name": registered_name(context.settings, checkpoint.topic),
        "version": checkpoint.version,
        "registered": registry_places(context, checkpoint),
        "built": f"{checkpoint.at:%Y-%m-%d}",
        "stored": workspace.store.has("weights", checkpoint.version),
        "erasure_status": erasure_status(context, checkpoint),
        "task": _TASKS[checkpoint.topic][0],
        "description": _TASKS[checkpoint.topic][1],
        "base": checkpoint.details.get("base") or "no pretrained model",
        "revision": checkpoint.details.get("revision"),
        "base_sha256": settings.get("base_sha256"),
        "method": checkpoint.details.get("method")
        or ", then ".join(settings.get("recipe") or [f"Bradley-Terry ({settings['kind']})"]),
        "writes_text": bool(settings.get("minimize")),  # only what it writes itself is minimized
        "code_version": checkpoint.recipe.code,
        "examples": int(checkpoint.metrics["examples"]),
        "tokens": tokens,
        # The usual estimate for full training. An adapter takes about two thirds of it.
        "flop": 6.0 * weights * tokens if weights and tokens else None,
        "rows": rows.height,
        "people": people.n_unique(),
        "rows_without_people": rows.filter(pl.col("people").list.len() == 0).height,
        "latest_row": rows.select(pl.col("time").max().dt.to_string("%Y-%m-%d")).item(),
        "sources": [own | origin_of(context, own["name"]) for own in sources_of(upstream, rows)],
        "datasets": {own.topic: own.version for own in own_data if own.shelf == "rows"},
        "evaluation": (metrics := evaluation_of(context, checkpoint)),
        "privacy_tests": privacy_tests(context.workspace, checkpoint, metrics),
    }


def origin_of(context: Context, source: str) -> Json:
    own = context.settings.sources.get(source)
    return {"origin": own and own.origin, "generated_by": own and own.generated_by}
