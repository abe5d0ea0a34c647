"""Lineage in both directions: from rows to what they reached, and from a model to its rows."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any

import polars as pl

from headwater.audit.holdings import Holding, holdings
from headwater.audit.matching import rows_ever_under, with_roles
from headwater.audit.naming import find_version
from headwater.audit.places import places_of
from headwater.audit.recipients import exports_of
from headwater.ledger.entries import Build, Release, Request
from headwater.lineage.restrictions import (
    Restrictions,
    covered_by,
    erased_exactly,
    is_approximate,
    learned_from,
    upstream_of,
)
from headwater.steps.contract import Context

Json = dict[str, Any]

_SECTIONS = {"rows": "datasets", "weights": "models", "documents": "reports"}
_TERMS = ("licence", "legal_basis", "purpose")


def trace_rows(context: Context, requests: Sequence[Request]) -> Json:
    """What still holds the rows that these requests cover, or would."""
    ever = rows_ever_under(context.workspace, requests)
    erased = context.workspace.ledger.requests("erased")
    rows = ever.filter(~covered_by(erased))
    # What was only approximately unlearned is still there to be named.
    exactly = covered_by(erased_exactly(erased))
    reached = list(holdings(context.workspace, ever.filter(~exactly)["id"]))
    return {
        "rows": rows["id"].to_list(),
        "erased_rows": ever.height - rows.height,
        "pseudonyms": _pseudonyms(ever, requests),
        "roles": _roles(rows, requests),
        "files": places_of(context.workspace, requests) if rows.height else [],
        **_sections(context, reached),
        "exports": exports_of(context, rows["id"]),
    }


def trace_model(context: Context, name: str) -> Json:
    workspace, model = context.workspace, find_version(context, name, models_only=True)
    rows = learned_from(workspace, model).select("id", "source", "people").collect()
    upstream = upstream_of(workspace, model)
    models = [
        Holding(b, workspace.store.scan("tables", b.tables["consumed"]).drop("opening").collect())
        for b in upstream
        if b.namespace == "weights" and (b is model or b.version != model.version)
    ]
    return {
        "rows": rows["id"].sort().to_list(),
        "datasets": [_version(context, build) for build in upstream if build.namespace == "rows"],
        "models": [_describe(context, holding) for holding in models],
        "sources": sources_of(upstream, rows),
        "people": _people(rows),
        "rows_without_people": rows.filter(pl.col("people").list.len() == 0).height,
    }


def _sections(context: Context, reached: Sequence[Holding]) -> dict[str, list[Json]]:
    """Several builds can give one version. The latest speaks for it."""
    found: dict[str, list[Json]] = {section: [] for section in _SECTIONS.values()}
    for holding in {(own.build.asset, own.build.version): own for own in reached}.values():
        if context.workspace.store.has(holding.build.namespace, holding.build.version):
            found[_SECTIONS[holding.build.namespace]].append(_describe(context, holding))
    return found


def _version(context: Context, build: Build) -> Json:
    current = context.workspace.ledger.current(build.asset)
    return {
        "asset": build.asset,
        "version": build.version,
        "built": f"{build.at:%Y-%m-%d}",
        "current": current is not None and current.version == build.version,
        "stored": context.workspace.store.has(build.namespace, build.version),
    }


def _describe(context: Context, holding: Holding) -> Json:
    build, rows = holding.build, holding.rows
    ids = rows.select("via", pl.col("id").hash())  # a million numbers count faster than texts
    ways = ids.group_by("via").agg(pl.col("id").n_unique()).sort("via")
    found = _version(context, build) | {
        "rows": ids["id"].n_unique(),
        "via": dict(ways.iter_rows()),
    }
    if build.namespace != "weights":
        return found
    restrictions = Restrictions.in_force(context.workspace, context.settings)
    tokens, shards = build.details["shard_tokens"], set(rows["shard"].unique())
    # What a model inherits reaches every one of its shards.
    touched = range(len(tokens)) if None in shards else sorted(shards)
    return found | {
        "registered": registry_places(context, build),
        "tainted": restrictions.tainted_rows(context.workspace, build) > 0,
        "approximately_unlearned": is_approximate(context.workspace, build),
        "shards": [shard + 1 for shard in touched],
        "shards_total": len(tokens),
        "tokens": sum(tokens[shard] for shard in touched),
    }


def registry_places(context: Context, build: Build) -> list[Json]:
    releases = list(context.workspace.ledger.history(Release, build.asset))
    latest = {release.candidate.name: release for release in reversed(releases)}
    same = (r.candidate for r in releases if r.candidate.version == build.version)
    return [
        {
            "name": name,
            "version": version,
            "aliases": [
                alias
                for alias in ("candidate", "champion")
                if (holder := getattr(latest[name], alias)) and holder.registry_version == version
            ],
        }
        for name, version in sorted({(own.name, own.registry_version) for own in same})
    ]


def _roles(rows: pl.DataFrame, requests: Sequence[Request]) -> dict[str, int]:
    return dict(sorted(Counter(chain(*with_roles(rows, requests)["roles"].to_list())).items()))


def _pseudonyms(rows: pl.DataFrame, requests: Sequence[Request]) -> list[str]:
    """List the pseudonyms that the subjects have in data versions, or would have."""
    stored = set(rows.select(pl.col("people").explode().struct.field("pseudonym")).to_series())
    subjects = [request.keys for request in requests if request.target == "subject"]
    return [key for keys in subjects for key in [key for key in keys if key in stored] or keys[:1]]


def _people(rows: pl.DataFrame) -> list[Json]:
    each = rows.select("people").with_row_index().explode("people").drop_nulls().unnest("people")
    roles = each["role"].unique().sort().to_list()
    found = each.group_by("pseudonym").agg(
        *((pl.col("role") == role).any().alias(role) for role in roles),
        rows=pl.col("index").n_unique(),
    )
    return [
        {"pseudonym": own["pseudonym"], "roles": [r for r in roles if own[r]], "rows": own["rows"]}
        for own in found.sort("rows", "pseudonym", descending=[True, False]).to_dicts()
    ]


def sources_of(upstream: Sequence[Build], rows: pl.DataFrame) -> list[Json]:
    """With the terms that were declared when the rows were read."""
    raws = [build for build in reversed(upstream) if build.asset == "raw"]
    declared = {
        name: own for raw in raws for name, own in raw.fingerprint.parameters["sources"].items()
    }
    return [
        {"name": name, "rows": count} | {term: declared.get(name, {}).get(term) for term in _TERMS}
        for name, count in sorted(rows["source"].value_counts().iter_rows())
    ]
