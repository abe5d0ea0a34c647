"""Which shard a conversation trains in.

Two installs must agree on it, so it cannot depend on the key. An unkeyed hash of an id could be
matched against guesses, so a row keeps only one of 1,024 buckets, which many people share.
"""

from typing import Any

import polars as pl

from headwater.hashing import digest
from headwater.records.schema import opening_prompt

BUCKETS = 1024


def bucket(value: Any) -> int:
    return int(digest(value), 16) % BUCKETS


def shard_of(rows: pl.DataFrame, seed: int, shards: int) -> pl.Series:
    """By owner, or else by opening prompt. The buckets are shuffled and dealt out evenly."""
    deck = sorted(range(BUCKETS), key=lambda number: digest([seed, number]))
    dealt = {number: place % shards for place, number in enumerate(deck)}
    facts = rows.select("owner", opening_prompt()).iter_rows()
    buckets = (bucket(opening) if owner is None else owner for owner, opening in facts)
    return pl.Series("shard", [dealt[number] for number in buckets], pl.Int16)
