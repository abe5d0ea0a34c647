"""Gather the facts for the audit pack. Nothing here reads a row's text."""

import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

import polars as pl

from headwater import __version__
from headwater.audit import Json
from headwater.audit.cards import model_facts, origin_of
from headwater.audit.erasure.verification import verify_project
from headwater.audit.mart_inputs import current_builds
from headwater.audit.pack.drawing import draw_graph
from headwater.audit.recipients import endpoints_of
from headwater.ledger.entries import Build, Export, Receipt
from headwater.lineage.releases import describe_release, last_release, model_specs
from headwater.records.schema import MEANINGS
from headwater.settings.minimize import INDIRECT_TYPES
from headwater.steps.contract import Context
from headwater.steps.freshness import AssetStatus
from headwater.workspace.continuity import RECEIPT


def gather_evidence(
    context: Context, marts: Mapping[str, Sequence[Json]], asset_statuses: Mapping[str, AssetStatus]
) -> Json:
    workspace, settings = context.workspace, context.settings

    def exists(build: Build) -> bool:
        """Whether an asset is switched on, or still has something stored."""
        return build.asset in asset_statuses or workspace.store.has(build.namespace, build.version)

    builds = {build.asset: build for build in current_builds(context) if exists(build)}
    releases = [last_release(workspace, settings, asset) for asset in model_specs(workspace)]
    readers = (build for build in builds.values() if "index" in build.tables)
    sources = [source for build in readers for source in _sources(context, build)]
    expected = {"fresh"} if settings.sources else {"fresh", "missing"}  # no stage runs without any
    return {
        "project": settings.name,
        "release": __version__,
        "written_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "declared": settings.declarations,
        "verification": verify_project(context),
        "behind": {name: s for name, s in asset_statuses.items() if s.state not in expected},
        "graph": draw_graph(sources, list(builds.values())),
        "sources": sources,
        "stages": [
            {"asset": build.asset, "version": build.version} | build.counts.model_dump()
            for build in builds.values()
            if build.counts
        ],
        "minimizing": _minimizing(builds["minimized"]) if "minimized" in builds else None,
        "composition": _composition(context, builds),
        "models": [
            model_facts(context, build) for build in models_in_use(context) if exists(build)
        ],
        "without_champion": [r.candidate.name for r in releases if r and not r.champion],
        "gates": [describe_release(r) for r in releases if r and r.asset in builds],
        "checks": [c for c in marts["check_results"] if c["is_current"] and c["asset"] in builds],
        "releases": marts["releases"],
        "erasures": marts["erasures"],
        "receipts": _receipts(context),
        "exports": list(workspace.ledger.history(Export))[::-1],
        "endpoints": endpoints_of(context),
    }


def models_in_use(context: Context) -> list[Build]:
    """List each champion and candidate, and any newer checkpoint."""
    ledger, checkpoints = context.workspace.ledger, dict[str, Build]()
    for asset in sorted(model_specs(context.workspace)):
        release = last_release(context.workspace, context.settings, asset)
        aliased = filter(None, [release.champion, release.candidate] if release else [])
        builds = [*(ledger.build(model.build) for model in aliased), ledger.current(asset)]
        checkpoints |= {build.version: build for build in builds if build}
    return list(checkpoints.values())


def _sources(context: Context, reader: Build) -> list[Json]:
    """Describe the sources that a build read. Only those of `raw` have declared terms."""
    index, sources = context.table(reader, "index"), []
    if reader.asset == "raw":
        files, settings = reader.details["files"], reader.fingerprint.parameters["sources"]
    else:
        files, settings = [], {name: {} for name in sorted(index["source"].unique())}
    for name, declared in settings.items():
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
            "files": [file["sha256"] for file in files if file["source"] == name],
            "read_by": reader.asset,
        }
        terms = ("licence", "legal_basis", "purpose", "retention_days")
        facts |= {term: declared.get(term) for term in terms}
        sources.append(facts | origin_of(context, name))
    return sources


def _minimizing(build: Build) -> Json:
    """Describe what minimizing found, and how it treated each type of personal data."""
    parameters = build.fingerprint.parameters
    # Builds of formats 1 and 2 list only the actions that the user set.
    actions = dict.fromkeys(INDIRECT_TYPES, "retain") | {"AGE": "abstract"} | parameters["policy"]
    metrics = (name for name in build.metrics if name.startswith("found."))
    counts = {name.removeprefix("found.").upper(): int(build.metrics[name]) for name in metrics}
    searched = ", or as the search for least disclosure chose" if "search" in parameters else ""
    return {
        "detector": parameters["detector"],
        "found": [(name, actions.get(name, "redact") + searched, n) for name, n in counts.items()],
        "retained": [name for name, action in actions.items() if action == "retain"],
        "rows_changed": sum(build.counts.changed.values()) if build.counts else 0,
    }


def _composition(context: Context, builds: Mapping[str, Build]) -> Json | None:
    """Describe the data that the models learn from, or return None if it is not stored."""
    store, build = context.workspace.store, builds.get("relabelled")
    if not (build and store.is_intact("rows", build.version)):
        return None
    rows = store.scan("rows", build.version)
    non_null = rows.select(pl.all().count()).collect().row(0, named=True)
    groups = rows.group_by("split", "source", "kind").len("rows").sort("split", "source", "kind")
    return {
        "version": build.version,
        "parts": groups.collect().to_dicts(),
        "columns": [(name, MEANINGS[name], count) for name, count in non_null.items() if count],
        "labelling": build.fingerprint.parameters,
    }


def _receipts(context: Context) -> list[Json]:
    """Read the receipts. A missing or changed one is left out, and verification reports it."""
    receipts = []
    for entry in list(context.workspace.ledger.history(Receipt))[::-1]:
        path = context.workspace.receipts / entry.id / RECEIPT
        if path.is_file() and context.workspace.cache.digest_file(path) == entry.files[RECEIPT]:
            receipts.append(json.loads(path.read_bytes()))
    return receipts
