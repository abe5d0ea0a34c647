"""Compare two versions of data, two models, or two evaluations."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from headwater.audit import Json
from headwater.audit.matching import rows_ever_under
from headwater.audit.naming import find_version
from headwater.audit.versions import describe_version
from headwater.errors import InputError
from headwater.ledger.entries import SUPPRESSING, Build, CheckRun
from headwater.lineage.restrictions import learned_from, upstream_of
from headwater.steps.contract import Context

_HELD_OUT = ("accuracy", "auc", "reward", "score", "writing.length", "writing.leaks")


def compare_versions(context: Context, first: str, second: str | None) -> Json:
    """Compare two named versions or, without `second`, one with the version before it."""
    new = find_version(context, second or first)
    old = find_version(context, first) if second else _predecessor(context, new)
    are_evaluations = old.asset == new.asset == "evaluation"
    if not (are_evaluations or old.namespace == new.namespace != "documents"):
        remedy = "Name two versions of data, two models, or two evaluations."
        raise InputError(f"{old.asset} and {new.asset} cannot be compared. {remedy}")
    before, after = _rows(context, old), _rows(context, new)
    removed = before.join(after, on="id", how="anti")
    added = after.join(before, on="id", how="anti")
    both = before.join(after, on="id", suffix="_new")
    differs = [pl.col(name).ne_missing(pl.col(f"{name}_new")) for name in before.drop("id").columns]
    changed = both.select("id", *differs).filter(pl.any_horizontal(pl.exclude("id")))
    return {
        "old": describe_version(old),
        "new": describe_version(new),
        "added": added["id"].sort().to_list(),
        "removed": removed["id"].sort().to_list(),
        "changed": changed["id"].sort().to_list(),
        "unchanged": both.height - changed.height,
        "added_by_source": _counts(added["source"]),
        "removed_by_reason": _counts(_removal_reasons(context, new, removed)),
        "changed_by_column": {c.name: n for c in changed.drop("id") if (n := int(c.sum()))},
        "settings": _differing(_settings(context, old), _settings(context, new)),
        "code_changed": old.asset == new.asset and old.fingerprint.code != new.fingerprint.code,
        "metrics": _metrics(context, old, new),
    }


def _predecessor(context: Context, build: Build) -> Build:
    """Return the last other version of the asset that passed its checks before this one."""
    ledger = context.workspace.ledger
    passed = [run for run in ledger.history(CheckRun, build.asset) if not run.failures]
    start = next((index for index, run in enumerate(passed) if run.version == build.version), 0)
    if earlier := next((run for run in passed[start:] if run.version != build.version), None):
        return ledger.build(earlier.build)
    raise InputError(f"{build.asset} has no earlier version. Name two versions to compare.")


def _rows(context: Context, build: Build) -> pl.DataFrame:
    """Return a data version's rows, or the rows that influenced a model, even a deleted one."""
    if build.namespace == "rows":
        return context.rows(build)
    via = context.table(build, "consumed").group_by("id").agg(pl.col("via").unique().sort())
    return learned_from(context.workspace, build).select("id", "source").collect().join(via, "id")


def _removal_reasons(context: Context, build: Build, removed: pl.DataFrame) -> pl.Series:
    """Return why each removed row is absent from a build: a step's reason, erased or not read."""
    workspace, is_removal = context.workspace, pl.col("action") != "changed"
    erased = rows_ever_under(workspace, workspace.ledger.requests(*SUPPRESSING))
    known = [
        context.table(stage, "decisions").filter(is_removal).select("id", "reason")
        for stage in upstream_of(workspace, build)
        if stage.namespace == "rows" or (stage is build and stage.counts)
    ]
    known.append(erased.select("id", reason=pl.lit("erased")))
    reasons = pl.concat(known).unique("id", keep="first")
    return removed.select("id").join(reasons, on="id", how="left")["reason"].fill_null("not_read")


def _settings(context: Context, build: Build) -> Json:
    """Return the parameters of a build and of its ancestors, under dotted names."""
    upstream = upstream_of(context.workspace, build)[::-1]
    return _flatten({stage.asset: stage.fingerprint.parameters for stage in upstream})


def _metrics(context: Context, old: Build, new: Build) -> Json:
    """Return the metrics that differ. Held-out results are given only from one test of both."""
    if new.asset != "evaluation":
        paired = _paired(context, new.asset, old.version, new.version)
        return _differing(old.metrics, new.metrics) | {
            f"held_out.{k}": v for k, v in paired.items()
        }
    sizes = [
        {k: v for k, v in b.metrics.items() if k.endswith((".pairs", ".items"))} for b in (old, new)
    ]
    metrics, before = _differing(*sizes), old.fingerprint.inputs
    for model, version in new.fingerprint.inputs.items():
        paired = _paired(context, model, before.get(model), version)
        metrics |= {f"{model}.{name}": values for name, values in paired.items()}
    return metrics


def _paired(context: Context, model: str, old: str | None, new: str) -> dict[str, list[float]]:
    """Return two versions' results from the last evaluation that tested both, if there is one."""
    for build in context.workspace.ledger.history(Build, "evaluation"):
        parameters, metrics = build.fingerprint.parameters, build.metrics
        prefixes = {
            parameters.get("best", {}).get(model): "best.",
            parameters["champions"].get(model): "champion.",
            build.fingerprint.inputs.get(model): "",
        }
        if old and old != new and {old, new} <= prefixes.keys():
            keys = {
                name: [f"{model}.{prefixes[v]}{name}" for v in (old, new)] for name in _HELD_OUT
            }
            return {
                name: [metrics[key] for key in both]
                for name, both in keys.items()
                if metrics.keys() >= set(both)
            }
    return {}


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Json:
    flat: Json = {}
    for key, value in values.items():
        name = f"{prefix}{key}"
        flat |= _flatten(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat


def _differing(old: Json, new: Json) -> Json:
    return {k: [old.get(k), new.get(k)] for k in sorted(old | new) if old.get(k) != new.get(k)}


def _counts(values: pl.Series) -> dict[str, int]:
    return dict(sorted(values.value_counts().iter_rows()))
