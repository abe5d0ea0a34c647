"""A file of corrections: what a reviewer decided about single rows."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from headwater.curation.intake.formats.detection import read_rows
from headwater.curation.intake.rows import UnreadableError, identifiers
from headwater.errors import InputError

ACTIONS = ("flip", "keep", "drop")


class Correction(NamedTuple):
    action: str
    by: str | None = None


def read_corrections(path: Path, name: str) -> dict[str, Correction]:
    """By the row's id. Where an id has several lines, the last one stands."""
    return {row: correction for _, row, correction in read_correction_lines(path, name)}


def read_correction_lines(path: Path, name: str) -> Iterator[tuple[int, str, Correction]]:
    """Yield each line's number, the id of its row, and its correction."""
    for line, row in read_rows(path, name, {"id", "action"}.issubset):
        try:
            if isinstance(row, UnreadableError):
                raise row
            if not isinstance(row.get("id"), str) or row.get("action") not in ACTIONS:
                raise UnreadableError
            yield line, row["id"], Correction(row["action"], *identifiers(row.get("by"))[:1])
        except UnreadableError:
            raise InputError(
                f'{name}, line {line} is not a correction. Write {{"id": "...", "action": "flip"}},'
                f" with an id from `headwater export` and one of the actions {', '.join(ACTIONS)}."
            ) from None
