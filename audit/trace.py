"""Lineage in both directions: from rows to what they reached, and from a model to its rows."""

from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl

from headwater.audit.holdings import Holding, holdings
from headwater.audit.matching import rows_ever_under, rows_under
from headwater.audit.naming import find_version
from headwater.ledger.entries import Build, Export, Release, Request
from headwater.records import SCHEMA, conform
from headwater.restrictions import (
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
    rows = ever.filter(~covered_by(erased)) if ever.height else ever
    # What was only approximately unlearned is still there to be named.
    exactly = covered_by(erased_exactly(erased))
    reached = list(
        holdings(context.workspace, (ever.filter(~exactly) if ever.height else ever)["id"])
    )
    return {
        "rows": rows["id"].to_list(),
        "erased_rows": ever.height - rows.height,
        "pseudonyms": [key for r in requests if r.target == "subject" for key in r.keys],
        "roles": _roles(rows, requests),
        "files": places_of(rows),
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
        if b.shelf == "weights" and (b is model or b.version != model.version)
    ]
    return {
        "rows": rows["id"].sort().to_list(),
        "datasets": [_version(context, build) for build in upstream if build.shelf == "rows"],
        "models": [_describe(context, holding) for holding in models],
        "sources": sources_of(upstream, rows),
        "people": _people(rows),
        "rows_without_people": rows.filter(pl.col("people").list.len() == 0).height,
    }


def rows_for_access(context: Context, request: Request) -> pl.DataFrame:
    """The rows as they were read, before any was filtered or minimized."""
    store, same = context.workspace.store, ["source", "copy_key"]
    wanted = rows_under(context.workspace, [request]).lazy().select("id", *same)
    snapshots = [store.scan("snapshots", name).drop("id") for name in store.names("snapshots")]
    found = [conform(lines.join(wanted, on=same).collect()) for lines in snapshots]
    return pl.concat([SCHEMA.to_frame(), *found]).unique("id").sort("source", "time", "id")


def places_of(rows: pl.DataFrame) -> list[Json]:
    files = rows.group_by("source", path="file").agg(rows=pl.len(), lines=pl.col("line").unique())
    return [
        file | {"lines": _ranges(file["lines"])} for file in files.sort("source", "path").to_dicts()
    ]


def exports_of(context: Context, ids: pl.Series) -> list[Json]:
    """Each export lists its rows, since the version that it was made from may be long gone."""
    store, wanted = context.workspace.store, pl.col("id").is_in(ids.implode())
    return [
        {"asset": export.topic, "path": export.path, "written": f"{export.at:%Y-%m-%d}"}
        for export in context.workspace.ledger.history(Export)
        if store.scan("tables", export.rows).filter(wanted).head(1).collect().height
    ]


def _sections(context: Context, reached: Sequence[Holding]) -> dict[str, list[Json]]:
    """Several builds can give one version. The latest speaks for it."""
    found: dict[str, list[Json]] = {section: [] for section in _SECTIONS.values()}
    for holding in {(own.build.topic, own.build.version): own for own in reached}.values():
        if context.workspace.store.has(holding.build.shelf, holding.build.version):
            found[_SECTIONS[holding.build.shelf]].append(_describe(context, holding))
    return found


def _version(context: Context, build: Build) -> Json:
    current = context.workspace.ledger.current(build.topic)
    return {
        "asset": build.topic,
        "version": build.version,
        "built": f"{build.at:%Y-%m-%d}",
        "current": current is not None and current.version == build.version,
        "stored": context.workspace.store.has(build.shelf, build.version),
    }


def _describe(context: Context, holding: Holding) -> Json:
    build, rows = holding.build, holding.rows
    ids = rows.select("via", pl.col("id").hash())  # a million numbers count faster than texts
    ways = ids.group_by("via").agg(pl.col("id").n_unique()).sort("via")
    found = _version(context, build) | {
        "rows": ids["id"].n_unique(),
        "via": dict(ways.iter_rows()),
    }
    if build.shelf != "weights":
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
    releases = list(context.workspace.ledger.history(Release, build.topic))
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
    keys = [key for request in requests if request.target == "subject" for key in request.keys]
    if not (keys and rows.height):
        return {}
    people = rows.select("people").explode("people").unnest("people")
    roles = people.filter(pl.col("pseudonym").is_in(keys))["role"]
    return dict(sorted(roles.value_counts().iter_rows()))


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
    raws = [build for build in reversed(upstream) if build.topic == "raw"]
    declared = {name: own for raw in raws for name, own in raw.recipe.parameters["sources"].items()}
    return [
        {"name": name, "rows": count} | {term: declared.get(name, {}).get(term) for term in _TERMS}
        for name, count in sorted(rows["source"].value_counts().iter_rows())
    ]


def _ranges(lines: Iterable[int]) -> str:
    runs: list[list[int]] = []
    for line in sorted(lines):
        if runs and runs[-1][-1] == line - 1:
            runs[-1][1:] = [line]
        else:
            runs.append([line])
    return ", ".join("-".join(map(str, run)) for run in runs)
