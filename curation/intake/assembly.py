"""Join the snapshots of every source into the rows of `raw`."""

from collections.abc import Mapping, Sequence

import polars as pl

from headwater.curation.intake.snapshot import SNAPSHOT
from headwater.hashing import Key
from headwater.records import INDEX, SCHEMA, conform
from headwater.settings.schema import Source
from headwater.steps.contract import Rows

_UNSAID = ["time", "segment", "owner", "model_a", "model_b", "deleted"]


def assemble(
    snapshots: Sequence[tuple[str, str, pl.DataFrame]], sources: Mapping[str, Source], key: Key
) -> Rows:
    """Snapshots come as (source, file, lines)."""
    frames = (
        # A rotated file's snapshot may be from a release that had fewer columns.
        conform(frame, SNAPSHOT).with_columns(
            source=pl.lit(name), file=pl.lit(file), terms=_terms(sources[name])
        )
        for name, file, frame in snapshots
    )
    lines = pl.concat([SNAPSHOT.to_frame().with_columns(file=pl.lit("")), *frames])
    unreadable = lines.filter(pl.col("problem").is_not_null())
    # Identical rows are numbered by what little differs between them, not by their place.
    rows = lines.filter(pl.col("problem").is_null()).sort(_UNSAID, maintain_order=True)
    numbered = rows.select("source", "id", n=pl.int_range(pl.len()).over("source", "id"))
    ids = pl.Series("id", [key.hash("id", row) for row in numbered.iter_rows()], pl.String)
    rows = rows.with_columns(ids)
    decisions = unreadable.select("file", "line", action=pl.lit("dropped"), reason="problem")
    return Rows(rows, decisions, tables={"index": rows.select(INDEX.names())})


def _terms(source: Source) -> pl.Expr:
    schema = SCHEMA["terms"]
    assert isinstance(schema, pl.Struct)
    return pl.struct(pl.lit(getattr(source, f.name), f.dtype).alias(f.name) for f in schema.fields)
