"""Gather what the pack says. Nothing here reads a row's text."""

import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import polars as pl

from headwater import __version__
from headwater.audit.cards import model_facts, origin_of
from headwater.audit.erasure.verification import verify_project
from headwater.audit.mart_inputs import current_builds
from headwater.audit.pack.drawing import draw_graph
from headwater.audit.recipients import endpoints_of
from headwater.ledger.entries import Build, Export, Receipt
from headwater.lineage.releases import describe_release, last_release, model_specs
from headwater.records.schema import MEANINGS
from headwater.settings.minimize import Minimize
from headwater.steps.contract import Context
from headwater.steps.freshness import AssetStatus
from headwater.workspace.continuity import RECEIPT

Json = dict[str, Any]


def gather(
    context: Context, marts: Mapping[str, Sequence[Json]], asset_statuses: Mapping[str, AssetStatus]
) -> Json:
    workspace, settings = context.workspace, context.settings
    builds = {build.asset: build for build in current_builds(context)}
    releases = filter(
        None, (last_release(workspace, settings, asset) for asset in model_specs(context.workspace))
    )
    readers = (build for build in builds.values() if "index" in build.tables)
    sources = [source for build in readers for source in _sources(context, build)]
    expected = {"fresh"} if settings.sources else {"fresh", "missing"}  # no stage runs without any
    return {
        "project": settings.name,
        "release": __version__,
        "written_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "declared": settings.declarations,
        "verification": verify_project(context),
        "behind": {name: own for name, own in asset_statuses.items() if own.state not in expected},
        "graph": draw_graph(sources, list(builds.values())),
        "sources": sources,
        "stages": [
            {"asset": build.asset, "version": build.version} | build.counts.model_dump()
            for build in builds.values()
            if build.counts
        ],
        "minimizing": _minimizing(builds.get("minimized")),
        "composition": _composition(context, builds),
        "models": [model_facts(context, build) for build in _models(context)],
        "gates": [describe_release(release) for release in releases],
        "checks": [check for check in marts["check_results"] if check["is_current"]],
        "releases": marts["releases"],
        "erasures": marts["erasures"],
        "receipts": _receipts(context),
        "exports": list(workspace.ledger.history(Export))[::-1],
        "endpoints": endpoints_of(context),
    }


def _models(context: Context) -> list[Build]:
    """Each champion and candidate, and any newer checkpoint."""
    ledger, found = context.workspace.ledger, dict[str, Build]()
    for asset in sorted(model_specs(context.workspace)):
        release = last_release(context.workspace, context.settings, asset)
        roles = filter(None, [release.champion, release.candidate] if release else [])
        for build in filter(None, [*(ledger.build(r.build) for r in roles), ledger.current(asset)]):
            found[build.version] = build
    return list(found.values())


def _sources(context: Context, reader: Build) -> list[Json]:
    """With the terms that were declared when they were last read. A scorer's table has none."""
    index, found, is_raw = context.table(reader, "index"), [], reader.asset == "raw"
    tables: dict[str, Json] = {name: {} for name in sorted(index["source"].unique())}
    files = reader.details["files"] if is_raw else []
    for name, declared in (reader.fingerprint.parameters["sources"] if is_raw else tables).items():
        rows = index.filter(source=name)
        people = rows.select("people").explode("people").drop_nulls().unnest("people")
        days = rows["time"].dt.to_string("%Y-%m-%d")
        roles = people.group_by("role").agg(pl.col("pseudonym").n_unique()).sort("role")
        facts = {
            "name": name,
            "rows": rows.height,
            "people": dict(roles.iter_rows()),
            "first": days.min(),
            "last": days.max(),
            "files": [own["sha256"] for own in files if own["source"] == name],
            "read_by": reader.asset,
        }
        terms = ("licence", "legal_basis", "purpose", "retention_days")
        found.append(
            facts | {term: declared.get(term) for term in terms} | origin_of(context, name)
        )
    return found


def _minimizing(build: Build | None) -> Json | None:
    if build is None:
        return None
    used = build.fingerprint.parameters
    actions = Minimize().actions | used["policy"]
    counts = (item for item in build.metrics.items() if item[0].startswith("found."))
    found = {name.removeprefix("found.").upper(): int(count) for name, count in counts}
    searched = ", or as the search for least disclosure chose" * ("search" in used)
    return {
        "detector": used["detector"],
        "found": [(name, actions.get(name, "redact") + searched, n) for name, n in found.items()],
        "retained": [name for name, action in actions.items() if action == "retain"],
        "rows_changed": sum(build.counts.changed.values()) if build.counts else 0,
    }


def _composition(context: Context, builds: Mapping[str, Build]) -> Json | None:
    """Of the data that the models learn from."""
    store, build = context.workspace.store, builds.get("relabelled")
    if not (build and store.is_intact("rows", build.version)):
        return None
    rows = store.scan("rows", build.version)
    filled = rows.select(pl.all().count()).collect().row(0, named=True)
    parts = rows.group_by("split", "source", "kind").len("rows").sort("split", "source", "kind")
    return {
        "version": build.version,
        "parts": parts.collect().to_dicts(),
        "columns": [(name, MEANINGS[name], count) for name, count in filled.items() if count],
        "labelling": build.fingerprint.parameters,
    }


def _receipts(context: Context) -> list[Json]:
    """One that is missing or changed is left out, and is among the verification's problems."""
    found = []
    for entry in list(context.workspace.ledger.history(Receipt))[::-1]:
        path = context.workspace.receipts / entry.id / RECEIPT
        if path.is_file() and context.workspace.cache.digest_file(path) == entry.files[RECEIPT]:
            found.append(json.loads(path.read_bytes()))
    return found
