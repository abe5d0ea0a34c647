"""Read the corrections that apply. Reviewers are people too, so requests reach their lines."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from headwater.assets.data.indexing import admitted, index_entry
from headwater.curation.corrections import Correction, read_correction_lines
from headwater.hashing import digest
from headwater.ledger.entries import Build
from headwater.people.directory import CORRECTIONS
from headwater.people.index import scan_index
from headwater.steps.contract import Context


@dataclass(frozen=True)
class Corrections:
    by_row: dict[str, Correction]  # with the reviewer's pseudonym
    index: pl.DataFrame  # an entry for each line that names a reviewer
    used: list[str]  # the ids of the entries that were applied


def corrections_in_force(context: Context, path: Path) -> Corrections:
    """Read the file without the lines of reviewers under a request. A row's last line wins."""
    lines = list(read_correction_lines(path, path.name))
    file, pseudonym = str(context.settings.relabel.corrections), context.workspace.key.pseudonym
    make_entry = partial(index_entry, context, CORRECTIONS, role="annotator")
    entries, copies = [], Counter[str]()
    for line, row, (action, reviewer) in lines:
        if reviewer:
            content, anonymous = digest([row, action, reviewer]), digest([row, action])
            copies[content] += 1
            people = {"by": [reviewer]}
            entries.append(make_entry(content, people, file, line, copies[content], anonymous))
    index, usable = admitted(context, entries)
    ids = dict(usable.select("line", "id").iter_rows())
    renamed = _current_ids(context, {row for _, row, _ in lines})
    last = {renamed.get(row, row): (line, c) for line, row, c in lines if not c.by or line in ids}
    by_row = {row: c._replace(by=c.by and pseudonym(c.by)) for row, (_, c) in last.items()}
    return Corrections(by_row, index, [ids[line] for line, _ in last.values() if line in ids])


def _current_ids(context: Context, rows: set[str]) -> dict[str, str]:
    """Map old row ids to current ones, after a source was renamed or its people redeclared.

    Two rows are the same if each is alone on the same line of files with the same bytes.
    """
    store, current = context.workspace.store, context.current("raw")

    def positions(raw: Build) -> pl.LazyFrame:
        files = {file["path"]: file["sha256"] for file in raw.details["files"]}
        sha256 = pl.col("file").replace_strict(files, default=None, return_dtype=pl.String)
        entries = scan_index(store, raw.tables["index"]).select("id", "line", sha256=sha256)
        return entries.filter(pl.len().over("sha256", "line") == 1)

    known = store.scan("tables", current.tables["index"]).filter(pl.col("id").is_in(list(rows)))
    if not (missing := rows - set(known.select("id").collect()["id"])):
        return {}
    raws = {raw.tables["index"]: raw for raw in context.workspace.ledger.history(Build, "raw")}
    is_missing = pl.col("id").is_in(list(missing))
    earlier = pl.concat(positions(raw).filter(is_missing) for raw in raws.values())
    pairs = earlier.join(positions(current), on=["sha256", "line"]).select("id", "id_right")
    return dict(pairs.collect().iter_rows())
