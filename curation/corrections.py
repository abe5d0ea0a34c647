"""Read a file of corrections: what a reviewer decided about single rows."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from headwater.curation.intake.formats.detection import read_strictly
from headwater.curation.intake.rows import Fields, UnreadableError, identifiers

_ACTIONS = ("flip", "keep", "drop")
_REMEDY = (
    'Write a correction as {"id": "...", "action": "flip"}, with an id from `headwater export` and'
    f" one of the actions {', '.join(_ACTIONS)}."
)


class Correction(NamedTuple):
    action: str
    by: str | None = None


def read_corrections(path: Path, name: str) -> dict[str, Correction]:
    """Return the corrections by row id. Where an id has several lines, the last one counts."""
    return {row_id: correction for _, row_id, correction in read_correction_lines(path, name)}


def read_correction_lines(path: Path, name: str) -> Iterator[tuple[int, str, Correction]]:
    """Yield each line's number, the id of its row, and its correction."""

    def parse(line: int, row: Fields) -> tuple[int, str, Correction]:
        if not isinstance(row.get("id"), str) or row.get("action") not in _ACTIONS:
            raise UnreadableError("not_a_correction")
        return line, row["id"], Correction(row["action"], *identifiers(row.get("by"))[:1])

    return read_strictly(path, name, {"id", "action"}.issubset, parse, _REMEDY)
