"""Store a table in pieces, so that its next version shares the pieces that have not changed."""

import hashlib
from itertools import pairwise

import numpy as np
import polars as pl

from headwater.hashing import digest
from headwater.records.chunks import as_parquet
from headwater.records.row_hashes import HASH_BYTES, row_hashes, version_from
from headwater.storage.store import TABLE, Store

PIECE_ROWS = 4096  # on average


def put_table(store: Store, table: pl.DataFrame, earlier: str | None = None) -> str:
    """Store a table, and return its name. `earlier` names the version that it replaces.

    A row's own hash decides whether a piece ends with it, so a new row moves no other boundary.
    """
    hashes = row_hashes(table)
    name = digest([table.columns, version_from([hashes])])  # or all empty tables would be one
    if store.is_intact("tables", name):
        return name
    known = (
        store.chunks("tables", earlier) if earlier and store.is_intact("tables", earlier) else []
    )
    by_checksum = {chunk.checksum: chunk for chunk in known}
    leading = np.frombuffer(hashes, "<u4")[:: HASH_BYTES // 4]
    starts = np.flatnonzero((leading[:-1] % PIECE_ROWS == 0) & (len(table) > PIECE_ROWS)) + 1
    with store.scratch() as draft:
        for number, (start, end) in enumerate(pairwise([0, *map(int, starts), len(table)])):
            content = as_parquet(table[start:end])
            file = draft / (f"rows-{number:06}.parquet" if len(starts) else TABLE)
            if same := by_checksum.get(hashlib.sha256(content).hexdigest()):
                same.link(file)
            else:
                file.write_bytes(content)
        store.put("tables", name, draft)
    return name
