"""Join the snapshots of every source into the rows of `raw`."""

from collections.abc import Mapping, Sequence

import polars as pl

from headwater.curation.intake.snapshot import SNAPSHOT
from headwater.hashing import Key
from headwater.people.index import with_identities
from headwater.records.chunks import by_chunk
from headwater.records.schema import INDEX, SCHEMA, Row, conform
from headwater.settings.schema import TERMS, Source
from headwater.steps.contract import Rows

_UNSAID = ["time", "segment", "owner", "model_a", "model_b", "deleted"]
OUTLINE = ["id", *_UNSAID]


def assemble(
    snapshots: Sequence[tuple[str, str, pl.DataFrame]], sources: Mapping[str, Source], key: Key
) -> Rows:
    """In memory. Snapshots come as (source, file, lines)."""
    outlines = (outline(lines, name, at) for at, (name, _, lines) in enumerate(snapshots))
    numbers = by_chunk(repeats(pl.concat(outlines)), len(snapshots))
    each = [
        identify(key, lines, own, name, file, terms_of(sources[name]))
        for (name, file, lines), own in zip(snapshots, numbers, strict=True)
    ]
    rows, decisions, index = (
        pl.concat(own[name] for own in each) for name in ("rows", "decisions", "index")
    )
    return Rows(rows, decisions, tables={"index": index})


def outline(lines: pl.DataFrame, source: str, piece: int) -> pl.DataFrame:
    """Of its records. A rotated file's snapshot may be from a release that had fewer columns."""
    known = conform(lines, pl.Schema({name: SNAPSHOT[name] for name in OUTLINE})).with_row_index(
        "place"
    )
    return known.drop_nulls("id").with_columns(source=pl.lit(source), piece=pl.lit(piece, pl.Int32))


def repeats(outlines: pl.DataFrame) -> pl.DataFrame:
    """The `place`, `piece` and number `n` of each row that is not the first of identical ones.

    They are numbered by what little differs between them, and only then by where they stand.
    """
    alike = outlines.filter(pl.col("id").is_duplicated()).sort(_UNSAID, maintain_order=True)
    return alike.select("place", "piece", n=pl.int_range(pl.len()).over("source", "id")).filter(
        pl.col("n") > 0
    )


def identify(
    key: Key, lines: pl.DataFrame, numbers: pl.DataFrame, source: str, file: str, terms: Row
) -> dict[str, pl.DataFrame]:
    """Give some lines of a snapshot their ids."""
    declared = pl.lit(pl.Series([terms], dtype=SCHEMA["terms"])).first()
    lines = conform(with_identities(lines), SNAPSHOT).with_columns(
        source=pl.lit(source), file=pl.lit(file), terms=declared
    )
    rows = lines.with_row_index("place").filter(pl.col("problem").is_null())
    later = dict(numbers.select("place", "n").iter_rows())
    ids = [
        key.hash("id", [source, own, later.get(at, 0)])
        for at, own in rows.select("place", "id").iter_rows()
    ]
    rows = rows.drop("place").with_columns(pl.Series("id", ids, pl.String))
    unreadable = lines.filter(pl.col("problem").is_not_null())
    decisions = unreadable.select("file", "line", action=pl.lit("dropped"), reason="problem")
    return {
        "rows": rows,
        "decisions": decisions,
        "index": rows.select(INDEX.names()),
        "set_aside": unreadable.filter(pl.col("identities").list.len() > 0).select(INDEX.names()),
    }


def terms_of(source: Source) -> Row:
    return source.model_dump(include=TERMS)
