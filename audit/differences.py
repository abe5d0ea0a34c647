"""What differs between two versions of data, or between two models."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from headwater.audit.matching import rows_ever_under
from headwater.audit.naming import find_version
from headwater.audit.versions import evaluation_of
from headwater.errors import InputError
from headwater.ledger.entries import SUPPRESSING, Build, CheckRun
from headwater.lineage.restrictions import learned_from, upstream_of
from headwater.steps.contract import Context

Json = dict[str, Any]


def compare_versions(context: Context, first: str, second: str | None) -> Json:
    """With one name, that version is compared with the one before it."""
    new = find_version(context, second or first)
    old = find_version(context, first) if second else _predecessor(context, new)
    if old.namespace != new.namespace or new.namespace not in ("rows", "weights"):
        raise InputError(
            f"{old.asset} and {new.asset} cannot be compared. Name two versions of data, or two"
            " models."
        )
    before, after = _rows(context, old), _rows(context, new)
    removed, added = (
        before.join(after, on="id", how="anti"),
        after.join(before, on="id", how="anti"),
    )
    both = before.join(after, on="id", suffix="_new")
    unequal = both.select(
        "id", *(pl.col(n).ne_missing(pl.col(f"{n}_new")) for n in before.columns if n != "id")
    )
    changed = unequal.filter(pl.any_horizontal(pl.exclude("id")))
    return {
        "old": _identify(old),
        "new": _identify(new),
        "added": added["id"].sort().to_list(),
        "removed": removed["id"].sort().to_list(),
        "changed": changed["id"].sort().to_list(),
        "unchanged": both.height - changed.height,
        "added_by_source": _counts(added["source"]),
        "removed_by_reason": _counts(_reasons(context, new, removed)),
        "changed_by_column": {c.name: n for c in changed.drop("id") if (n := int(c.sum()))},
        "settings": _differing(_settings(context, old), _settings(context, new)),
        "code_changed": old.asset == new.asset and old.fingerprint.code != new.fingerprint.code,
        "metrics": _differing(_metrics(context, old), _metrics(context, new)),
    }


def _predecessor(context: Context, build: Build) -> Build:
    ledger = context.workspace.ledger
    good = [review for review in ledger.history(CheckRun, build.asset) if not review.failures]
    place = next((n for n, review in enumerate(good) if review.version == build.version), 0)
    if earlier := next((r for r in good[place:] if r.version != build.version), None):
        return ledger.build(earlier.build)
    raise InputError(f"{build.asset} has no earlier version. Name two versions to compare.")


def _identify(build: Build) -> Json:
    return {"asset": build.asset, "version": build.version, "built": f"{build.at:%Y-%m-%d}"}


def _rows(context: Context, build: Build) -> pl.DataFrame:
    """For a model, those that influenced it. They are known even once it is deleted."""
    if build.namespace == "rows":
        return context.rows(build)
    ways = context.table(build, "consumed").group_by("id").agg(pl.col("via").unique().sort())
    return learned_from(context.workspace, build).select("id", "source").collect().join(ways, "id")


def _reasons(context: Context, build: Build, removed: pl.DataFrame) -> pl.Series:
    workspace = context.workspace
    erased = rows_ever_under(workspace, workspace.ledger.requests(*SUPPRESSING))
    known = [
        context.table(own, "decisions").filter(pl.col("action") != "changed").select("id", "reason")
        for own in upstream_of(workspace, build)
        if own.namespace == "rows" or own is build
    ]
    known.append(erased.select("id", reason=pl.lit("erased")))
    reasons = pl.concat(known).unique("id", keep="first")
    return removed.select("id").join(reasons, on="id", how="left")["reason"].fill_null("not_read")


def _settings(context: Context, build: Build) -> Json:
    """Its own, and those of all that it was made from."""
    upstream = upstream_of(context.workspace, build)[::-1]
    return _flat({own.asset: own.fingerprint.parameters for own in upstream})


def _metrics(context: Context, build: Build) -> Json:
    held_out = evaluation_of(context, build).items() if build.namespace == "weights" else ()
    return build.metrics | {f"held_out.{k}": v for k, v in held_out if k in ("accuracy", "auc")}


def _flat(values: Mapping[str, Any]) -> Json:
    flat: Json = {}
    for name, value in values.items():
        inner = _flat(value).items() if isinstance(value, dict) else None
        flat |= {name: value} if inner is None else {f"{name}.{k}": v for k, v in inner}
    return flat


def _differing(old: Json, new: Json) -> Json:
    return {k: [old.get(k), new.get(k)] for k in sorted(old | new) if old.get(k) != new.get(k)}


def _counts(values: pl.Series) -> dict[str, int]:
    return dict(sorted(values.value_counts().iter_rows()))
