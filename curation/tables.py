"""Read an ordinary table, in any format that feedback comes in. Unreadable rows are set aside."""

import difflib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from headwater.curation.intake.formats.detection import read_rows
from headwater.curation.intake.rows import Fields, UnreadableError, fold
from headwater.curation.questions import MAX_ROWS
from headwater.errors import InputError

MAX_COLUMNS = 5000


@dataclass(frozen=True)
class Sheet:
    rows: dict[int, Fields]  # by line
    columns: list[str]
    notes: list[str]  # warnings for the user


def read_table(path: Path, needed: Mapping[str, Collection[str]], max_unreadable: float) -> Sheet:
    """Read a table that, unless it is empty, must have the columns `needed` by each setting."""
    wanted = {fold(name) for names in needed.values() for name in names}

    def is_header(names: list[str]) -> bool:
        words = [name for name in names if any(map(str.isalpha, name))]
        return not wanted.isdisjoint(names) if wanted else len(words) > 1

    rows, faults, columns = {}, {}, set[str]()
    for line, row in read_rows(path, path.name, is_header):
        if isinstance(row, UnreadableError):
            faults[line] = str(row)
        else:
            rows[line] = row
            columns.update(row)
        if len(rows) > MAX_ROWS or len(columns) > MAX_COLUMNS:
            limit = f"{MAX_ROWS:,} rows or {MAX_COLUMNS:,} columns"
            raise InputError(f"{path.name} has over {limit}. Cut it down.")
    notes = [
        f"{path.name} has {len(faults):,} unreadable rows, the first at line {line} ({reason})."
        for line, reason in list(faults.items())[:1]
    ]
    if len(faults) > max_unreadable * (len(rows) + len(faults)):
        raise InputError(f"{notes[0]} Repair the file, or raise checks.max_unreadable_share.")
    for setting, names in needed.items() if rows else ():
        for name in (name for name in names if fold(name) not in columns):
            near = difflib.get_close_matches(fold(name), columns, 1)
            hint = f"Did you mean {near[0]}?" if near else "Check its header."
            raise InputError(f"{setting} names the column {name}, which {path.name} lacks. {hint}")
    return Sheet(rows, sorted(columns - {""}), notes)
