"""Assign each conversation to a period and to a training shard.

Two installs must agree on the shard, so it cannot depend on the key. An unkeyed hash of an id could
be matched against guesses, so a row keeps only one of 1,024 buckets, which many people share.
"""

from typing import Any

import polars as pl

from headwater.hashing import digest
from headwater.records.schema import opening_prompt

BUCKETS = 1024


def bucket(value: Any) -> int:
    return int(digest(value), 16) % BUCKETS


def shard_of(rows: pl.DataFrame, seed: int, shards: int) -> pl.Series:
    """Assign shards by owner, or else by opening prompt. Each gets an even share of buckets."""
    shuffled = sorted(range(BUCKETS), key=lambda number: digest([seed, number]))
    shard_by_bucket = {number: rank % shards for rank, number in enumerate(shuffled)}
    keys = rows.select("owner", opening_prompt()).iter_rows()
    buckets = (bucket(opening) if owner is None else owner for owner, opening in keys)
    return pl.Series("shard", [shard_by_bucket[number] for number in buckets], pl.Int16)


def period_of(length: str | None) -> pl.Expr:
    """Select the first day of a row's day, week or month, in UTC. A week starts on Monday."""
    every = {"day": "1d", "week": "1w", "month": "1mo"}.get(length or "")
    return pl.col("time").dt.truncate(every).dt.date() if every else pl.lit(None, pl.Date)
