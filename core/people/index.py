"""Read the index, which records each row's people and origin, and outlasts the row's text."""

from typing import TypeVar

import polars as pl

from headwater.records.schema import INDEX
from headwater.storage.store import Store

Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)


def scan_index(store: Store, name: str, verify: bool = False) -> pl.LazyFrame:
    return with_identities(store.scan("tables", name, verify)).select(INDEX.names())


def with_identities(entries: Frame) -> Frame:
    """Add the index's columns to entries that were stored before format 3.

    Those know a person by one pseudonym, of the id as it was spelt and under its namespace.
    """
    known = entries.collect_schema()
    if "identities" not in known:
        person = pl.element().struct
        identity = pl.struct(
            role=person.field("role"),
            field=pl.lit(None, pl.String),
            pseudonym=person.field("pseudonym"),
            lookalike=person.field("pseudonym"),
        )
        entries = entries.with_columns(identities=pl.col("people").list.eval(identity))
    missing = [name for name in INDEX if name not in known and name != "identities"]
    return entries.with_columns(pl.lit(None, INDEX[name]).alias(name) for name in missing)


def names_nobody() -> pl.Expr:
    """Select the index entries that have no id, or only a placeholder for one."""
    lookalikes = pl.col("identities").list.eval(pl.element().struct.field("lookalike"))
    return lookalikes.list.drop_nulls().list.len() == 0
