"""The corrections that apply. A reviewer is a person too, so requests reach their decisions."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from headwater.assets.data.indexing import admitted, entry
from headwater.curation.corrections import Correction, read_correction_lines
from headwater.hashing import digest
from headwater.ledger.entries import Build
from headwater.people.directory import CORRECTIONS
from headwater.people.index import scan_index
from headwater.steps.contract import Context


@dataclass(frozen=True)
class Corrections:
    by_row: dict[str, Correction]  # with the reviewer's pseudonym
    index: pl.DataFrame  # of the lines that name a reviewer
    used: list[str]  # the ids of those lines that apply


def corrections_in_force(context: Context, path: Path) -> Corrections:
    """Read the file without the lines of reviewers under a request. A row's last line stands."""
    lines, entries, seen = list(read_correction_lines(path, path.name)), [], Counter[str]()
    name = str(context.settings.relabel.corrections)
    for line, row, (action, reviewer) in lines:
        if reviewer:
            seen[content := digest([row, action, reviewer])] += 1
            people, said = {"by": [reviewer]}, digest([row, action])
            entries.append(
                entry(
                    context,
                    CORRECTIONS,
                    content,
                    people,
                    name,
                    line,
                    seen[content],
                    said,
                    "annotator",
                )
            )
    index, usable = admitted(context, entries)
    ids, pseudonym = dict(usable.select("line", "id").iter_rows()), context.workspace.key.pseudonym
    renamed = _present_ids(context, {row for _, row, _ in lines})
    last = {renamed.get(row, row): (line, c) for line, row, c in lines if not c.by or line in ids}
    return Corrections(
        {row: c._replace(by=c.by and pseudonym(c.by)) for row, (_, c) in last.items()},
        index,
        [ids[line] for line, _ in last.values() if line in ids],
    )


def _present_ids(context: Context, rows: set[str]) -> dict[str, str]:
    """Map the ids that rows had before their source was renamed, or its people declared anew.

    A row is the same if it is the only one on its line of a file with the same bytes.
    """
    store, current = context.workspace.store, context.current("raw")

    def places(raw: Build) -> pl.LazyFrame:
        files = {file["path"]: file["sha256"] for file in raw.details["files"]}
        sha256 = pl.col("file").replace_strict(files, default=None, return_dtype=pl.String)
        entries = scan_index(store, raw.tables["index"]).select("id", "line", sha256=sha256)
        return entries.filter(pl.len().over("sha256", "line") == 1)

    known = store.scan("tables", current.tables["index"]).filter(pl.col("id").is_in(list(rows)))
    if not (missing := rows - set(known.select("id").collect()["id"])):
        return {}
    raws = {raw.tables["index"]: raw for raw in context.workspace.ledger.history(Build, "raw")}
    earlier = pl.concat(
        places(raw).filter(pl.col("id").is_in(list(missing))) for raw in raws.values()
    )
    pairs = earlier.join(places(current), on=["sha256", "line"]).select("id", "id_right")
    return dict(pairs.collect().iter_rows())
