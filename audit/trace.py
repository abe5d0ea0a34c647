"""Trace lineage both ways: from rows to what they reached, and from a model to its rows."""

from collections import ChainMap, Counter
from collections.abc import Sequence
from itertools import chain

import polars as pl

from headwater.audit import Json
from headwater.audit.holdings import Holding, holdings
from headwater.audit.matching import rows_ever_under, with_roles
from headwater.audit.naming import find_version
from headwater.audit.places import places_of
from headwater.audit.recipients import exports_of
from headwater.audit.versions import describe_version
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

SECTIONS = {"rows": "datasets", "weights": "models", "documents": "reports"}
_TERMS = ("licence", "legal_basis", "purpose")


def trace_rows(context: Context, requests: Sequence[Request]) -> Json:
    """Describe the files, versions and exports that hold the rows these requests cover."""
    ever = rows_ever_under(context.workspace, requests)
    erased = context.workspace.ledger.requests("erased")
    rows = ever.filter(~covered_by(erased))
    # Rows that were only approximately unlearned may still be in a model, so they are traced too.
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
    """Describe the rows, people, sources and versions that a model came from."""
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
        "datasets": [_describe_stored(context, b) for b in upstream if b.namespace == "rows"],
        "models": [_describe_holding(context, holding) for holding in models],
        "sources": sources_of(upstream, rows),
        "people": _people(rows),
        "rows_without_people": rows.filter(pl.col("people").list.len() == 0).height,
    }


def _sections(context: Context, reached: Sequence[Holding]) -> dict[str, list[Json]]:
    """Describe the stored versions by section, each by the latest build that gave it."""
    sections: dict[str, list[Json]] = {section: [] for section in SECTIONS.values()}
    for holding in {(h.build.asset, h.build.version): h for h in reached}.values():
        if context.workspace.store.has(holding.build.namespace, holding.build.version):
            sections[SECTIONS[holding.build.namespace]].append(_describe_holding(context, holding))
    return sections


def _describe_stored(context: Context, build: Build) -> Json:
    current = context.workspace.ledger.current(build.asset)
    return describe_version(build) | {
        "current": current is not None and current.version == build.version,
        "stored": context.workspace.store.has(build.namespace, build.version),
    }


def _describe_holding(context: Context, holding: Holding) -> Json:
    build, rows = holding.build, holding.rows
    ids = rows.select("via", pl.col("id").hash())  # a million numbers count faster than texts
    via = dict(ids.group_by("via").agg(pl.col("id").n_unique()).sort("via").iter_rows())
    facts = _describe_stored(context, build) | {"rows": ids["id"].n_unique(), "via": via}
    if build.namespace != "weights":
        return facts
    restrictions = Restrictions.in_force(context.workspace, context.settings)
    tokens, shards = build.details["shard_tokens"], set(rows["shard"].unique())
    # What a model inherits reaches every one of its shards.
    touched = range(len(tokens)) if None in shards else sorted(shards)
    return facts | {
        "registered": registrations(context, build),
        "tainted": restrictions.tainted_rows(context.workspace, build) > 0,
        "approximately_unlearned": is_approximate(context.workspace, build),
        "shards": [shard + 1 for shard in touched],
        "shards_total": len(tokens),
        "tokens": sum(tokens[shard] for shard in touched),
    }


def registrations(context: Context, build: Build) -> list[Json]:
    """List the name, number and aliases of each registry version that has a checkpoint."""
    releases = list(context.workspace.ledger.history(Release, build.asset))
    latest = {release.candidate.name: release for release in reversed(releases)}
    models = (r.candidate for r in releases if r.candidate.version == build.version)
    versions = []
    for name, number in sorted({(model.name, model.registry_version) for model in models}):
        targets = {"candidate": latest[name].candidate, "champion": latest[name].champion}
        aliases = [a for a, model in targets.items() if model and model.registry_version == number]
        versions.append({"name": name, "version": number, "aliases": aliases})
    return versions


def _roles(rows: pl.DataFrame, requests: Sequence[Request]) -> dict[str, int]:
    return dict(sorted(Counter(chain(*with_roles(rows, requests)["roles"].to_list())).items()))


def _pseudonyms(rows: pl.DataFrame, requests: Sequence[Request]) -> list[str]:
    """List the pseudonyms that the subjects have in data versions, or would have."""
    stored = set(rows.select(pl.col("people").explode().struct.field("pseudonym")).to_series())
    subjects = [request.keys for request in requests if request.target == "subject"]
    return [key for keys in subjects for key in [key for key in keys if key in stored] or keys[:1]]


def _people(rows: pl.DataFrame) -> list[Json]:
    """List each person's pseudonym, roles and number of rows, those with most rows first."""
    named = rows.select("people").with_row_index().explode("people").drop_nulls().unnest("people")
    roles = named["role"].unique().sort().to_list()
    people = named.group_by("pseudonym").agg(
        *((pl.col("role") == role).any().alias(role) for role in roles),
        rows=pl.col("index").n_unique(),
    )
    return [
        {"pseudonym": p["pseudonym"], "roles": [r for r in roles if p[r]], "rows": p["rows"]}
        for p in people.sort("rows", "pseudonym", descending=[True, False]).to_dicts()
    ]


def sources_of(upstream: Sequence[Build], rows: pl.DataFrame) -> list[Json]:
    """Count the rows of each source, with the terms that were declared when they were read."""
    raws = (build for build in upstream if build.asset == "raw")
    declared = ChainMap(*(raw.fingerprint.parameters["sources"] for raw in raws))
    return [
        {"name": name, "rows": count} | {term: declared.get(name, {}).get(term) for term in _TERMS}
        for name, count in sorted(rows["source"].value_counts().iter_rows())
    ]
