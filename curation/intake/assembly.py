"""Join the snapshots of every source into the rows of `raw`, and give each row its final id."""

from collections.abc import Mapping, Sequence

import polars as pl

from headwater.curation.intake.snapshot import SNAPSHOT
from headwater.hashing import Key
from headwater.people.index import with_identities
from headwater.records.chunks import by_chunk
from headwater.records.schema import INDEX, SCHEMA, Row, conform
from headwater.settings.schema import TERMS, Source
from headwater.steps.contract import Rows

_TIE_BREAKERS = ["time", "segment", "owner", "model_a", "model_b", "deleted"]  # not in the id
OUTLINE = ["id", *_TIE_BREAKERS]


def assemble(
    snapshots: Sequence[tuple[str, str, pl.DataFrame]], sources: Mapping[str, Source], key: Key
) -> Rows:
    """Build the rows of `raw` in memory, from snapshots given as (source, file, lines)."""
    outlines = (outline(lines, source, chunk) for chunk, (source, _, lines) in enumerate(snapshots))
    numbering = by_chunk(repeats(pl.concat(outlines)), len(snapshots))
    chunks = [
        identify(key, lines, numbers, source, file, terms_of(sources[source]))
        for (source, file, lines), numbers in zip(snapshots, numbering, strict=True)
    ]
    tables = {name: pl.concat(chunk[name] for chunk in chunks) for name in chunks[0]}
    return Rows(tables["rows"], tables["decisions"], tables={"index": tables["index"]})


def outline(lines: pl.DataFrame, source: str, chunk: int) -> pl.DataFrame:
    """Select the columns that `repeats` needs. A snapshot from an earlier release may lack some."""
    columns = pl.Schema({name: SNAPSHOT[name] for name in OUTLINE})
    records = conform(lines, columns).with_row_index("place").drop_nulls("id")
    return records.with_columns(source=pl.lit(source), chunk=pl.lit(chunk, pl.Int32))


def repeats(outlines: pl.DataFrame) -> pl.DataFrame:
    """Number identical rows, and return the `place`, `chunk` and number `n` of all but the first.

    They are ordered by the columns that their id leaves out, and only then by their position.
    """
    copies = outlines.filter(pl.col("id").is_duplicated()).sort(_TIE_BREAKERS, maintain_order=True)
    number = pl.int_range(pl.len()).over("source", "id")
    return copies.select("place", "chunk", n=number).filter(pl.col("n") > 0)


def identify(
    key: Key, lines: pl.DataFrame, numbers: pl.DataFrame, source: str, file: str, terms: Row
) -> dict[str, pl.DataFrame]:
    """Give a chunk's records their final ids, and set its unreadable lines aside."""
    declared = pl.lit(pl.Series([terms], dtype=SCHEMA["terms"])).first()
    lines = conform(with_identities(lines), SNAPSHOT)
    lines = lines.with_columns(source=pl.lit(source), file=pl.lit(file), terms=declared)
    rows = lines.with_row_index("place").filter(pl.col("problem").is_null())
    copy_number = dict(numbers.select("place", "n").iter_rows())
    ids = [
        key.hash("id", [source, provisional_id, copy_number.get(position, 0)])
        for position, provisional_id in rows.select("place", "id").iter_rows()
    ]
    rows = rows.drop("place").with_columns(pl.Series("id", ids, pl.String))
    unreadable = lines.filter(pl.col("problem").is_not_null())
    return {
        "rows": rows,
        "decisions": unreadable.select("file", "line", action=pl.lit("dropped"), reason="problem"),
        "index": rows.select(INDEX.names()),
        "set_aside": unreadable.filter(pl.col("identities").list.len() > 0).select(INDEX.names()),
    }


def terms_of(source: Source) -> Row:
    return source.model_dump(include=TERMS)
