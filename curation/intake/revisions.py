"""Decide which of the records that share a key stands, and which rows have lost their consent."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import polars as pl

from headwater.curation.intake.questions import AmbiguousFileError

COLUMNS = ["record_key", "likely_key", "revised", "position", "copy_key", "problem"]

_KEY = ["source", "record_key"]


def file_ranks(files: Sequence[dict[str, Any]]) -> list[int]:
    """Rank files from the earliest: by the run that first read them, and then by name.

    Numbers in a name count by their value, so that week10 follows week9.
    """

    def order(file: dict[str, Any]) -> tuple[int, list[Any]]:
        parts = re.split(r"(\d+)", file["path"])
        return file.get("arrival", 0), [int(p) if i % 2 else p for i, p in enumerate(parts)]

    ranked = sorted(range(len(files)), key=lambda index: order(files[index]))
    rank_of = {index: rank for rank, index in enumerate(ranked)}
    return [rank_of[index] for index in range(len(files))]


def with_replaced(lines: pl.DataFrame) -> pl.DataFrame:
    """Add `is_replaced`, true of each line whose key a later record has.

    The later record is the one that changed last, or else the one that comes last by the file's
    `rank` and its `position` there.
    """
    keyed = lines.with_row_index("index").filter(pl.col("record_key").is_not_null())
    # A record that does not say when it changed is as new as its file.
    is_dated = pl.col("revised").is_not_null().all().over(_KEY)
    revised = pl.when(is_dated).then("revised").otherwise(datetime.min)  # noqa: DTZ901
    order = ["revised", "rank", "position"]
    keyed = keyed.with_columns(revised=revised, position=pl.col("position").fill_null(0)).sort(
        order
    )
    is_latest = pl.all_horizontal(pl.col(name) == pl.col(name).last().over(_KEY) for name in order)
    replaced = keyed.filter(~is_latest)["index"]
    return lines.with_columns(is_replaced=pl.int_range(pl.len()).is_in(replaced.implode()))


def refuse_undeclared_keys(lines: pl.DataFrame, paths: Sequence[str]) -> None:
    """Stop where a later file repeats a record's id, people and prompt with another content.

    `paths` are the files' names, by rank.
    """
    versions = (
        lines.filter(pl.col("likely_key").is_not_null())
        .filter(pl.col("rank").n_unique().over("source", "likely_key") > 1)
        .group_by("source", "likely_key", "rank")
        .agg(content=pl.col("copy_key").unique().sort().str.join())
    )
    changed = versions.filter(pl.col("content").n_unique().over("source", "likely_key") > 1)
    if changed.height:
        earlier, later, *_ = changed.sort("source", "likely_key", "rank").to_dicts()
        name = earlier["likely_key"].rpartition(" ")[0]
        fault = (
            f"{paths[later['rank']]} has a record with the same {name} as one in"
            f" {paths[earlier['rank']]}, and another reply or label. With key_field, the later"
            " replaces the earlier. With ignore, both are used."
        )
        raise AmbiguousFileError(fault, [{"key_field": name}, {"ignore": [name]}])


def withdrawals(lines: pl.DataFrame, earlier: pl.DataFrame) -> pl.DataFrame:
    """List, by `source`, the `hash` of each record key and copy key that has no consent.

    An `earlier` withdrawal stands until the row comes again with consent, even if its file is gone.
    """
    current = lines.filter(~pl.col("is_replaced"))
    refused = current.filter(problem="no_consent")
    superseded = lines.filter("is_replaced").join(refused, on=_KEY, how="semi")
    usable = current.filter(pl.col("problem").is_null())
    # Another record that says the same, under a key and a consent of its own, stays in use.
    vouched = _hashes(usable.filter(pl.col("record_key").is_not_null()))
    now = _hashes(pl.concat([refused, superseded])).join(vouched, on=["source", "hash"], how="anti")
    still = earlier.join(_hashes(usable), on=["source", "hash"], how="anti")
    return pl.concat([now, still]).unique().sort("source", "hash")


def _hashes(lines: pl.DataFrame) -> pl.DataFrame:
    both = (lines.select("source", hash=name) for name in ("record_key", "copy_key"))
    return pl.concat(both).drop_nulls()
