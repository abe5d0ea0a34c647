"""Join the snapshots of every source into the rows of `raw`, and give each row its final id."""

from collections.abc import Mapping, Sequence

import polars as pl

from headwater.curation.intake import revisions
from headwater.curation.intake.snapshot import SNAPSHOT
from headwater.hashing import Key
from headwater.people.index import with_identities
from headwater.records.chunks import by_chunk
from headwater.records.schema import INDEX, SCHEMA, Row, conform
from headwater.settings.sources import TERMS, Source
from headwater.steps.contract import Rows

_TIE_BREAKERS = ["time", "segment", "owner", "model_a", "model_b", "deleted", "kept"]
OUTLINE = ["id", *_TIE_BREAKERS, *revisions.COLUMNS]
_REPLACED = -1  # in place of a copy's number


def assemble(
    snapshots: Sequence[tuple[str, str, pl.DataFrame]], sources: Mapping[str, Source], key: Key
) -> Rows:
    """Build the rows of `raw` in memory, from snapshots given as (source, file, lines)."""
    outlines = (outline(lines, source, n, [n]) for n, (source, _, lines) in enumerate(snapshots))
    numbering = by_chunk(renumbered(revisions.with_replaced(pl.concat(outlines))), len(snapshots))
    chunks = [
        identify(key, lines, numbers, source, [file], terms_of(sources[source]))
        for (source, file, lines), numbers in zip(snapshots, numbering, strict=True)
    ]
    tables = {name: pl.concat(chunk[name] for chunk in chunks) for name in chunks[0]}
    return Rows(tables["rows"], tables["decisions"], tables={"index": tables["index"]})


def outline(lines: pl.DataFrame, source: str, chunk: int, ranks: Sequence[int]) -> pl.DataFrame:
    """Select the columns that compare a chunk's lines with others. `ranks` are its files'."""
    columns = pl.Schema({name: SNAPSHOT[name] for name in OUTLINE})
    rank = _by_file(lines, ranks).cast(pl.Int32)
    lines = conform(lines, columns).with_row_index("place")
    return lines.with_columns(source=pl.lit(source), chunk=pl.lit(chunk, pl.Int32), rank=rank)


def renumbered(outlines: pl.DataFrame) -> pl.DataFrame:
    """Return the `place`, `chunk` and number `n` of each record that was replaced or is a copy.

    Copies are ordered by the columns that their id leaves out, and only then by their position.
    """
    records = outlines.drop_nulls("id")
    copies = records.filter(~pl.col("is_replaced")).filter(pl.col("id").is_duplicated())
    copies = copies.sort([*_TIE_BREAKERS, "record_key"], maintain_order=True)
    numbered = copies.select("place", "chunk", n=pl.int_range(pl.len()).over("source", "id"))
    replaced = records.filter("is_replaced").select("place", "chunk", n=pl.lit(_REPLACED, pl.Int64))
    return pl.concat([numbered.filter(pl.col("n") > 0), replaced])


def identify(
    key: Key,
    lines: pl.DataFrame,
    numbers: pl.DataFrame,
    source: str,
    files: Sequence[str],
    terms: Row,
) -> dict[str, pl.DataFrame]:
    """Give a chunk's records their final ids, and set its unreadable lines aside."""
    declared = pl.lit(pl.Series([terms], dtype=SCHEMA["terms"])).first()
    file, lines = _by_file(lines, files), conform(with_identities(lines), SNAPSHOT)
    lines = lines.with_columns(source=pl.lit(source), file=file, terms=declared)
    is_replaced = pl.col("place").is_in(numbers.filter(n=_REPLACED)["place"].implode())
    lines = lines.with_row_index("place").with_columns(
        problem=pl.when(is_replaced).then(pl.lit("replaced")).otherwise("problem"),
        id=pl.when(~is_replaced).then("id"),
    )
    rows = lines.filter(pl.col("problem").is_null())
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


def _by_file(lines: pl.DataFrame, values: Sequence[int | str]) -> pl.Series:
    """Give each line its file's value. A chunk of several files numbers them in `member`."""
    members = lines.get_column("member", default=pl.zeros(lines.height, pl.UInt8, eager=True))
    return pl.Series(values).gather(members)


def terms_of(source: Source) -> Row:
    return source.model_dump(include=TERMS)
