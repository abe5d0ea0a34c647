"""A file of corrections: what a reviewer decided about single rows."""

from pathlib import Path

from headwater.curation.intake.containers.detection import read_rows
from headwater.curation.intake.rows import UnreadableError
from headwater.errors import InputError

ACTIONS = ("flip", "keep", "drop")


def read_corrections(path: Path, name: str) -> dict[str, str]:
    """Each row's action. Where an id has several lines, the last one stands."""
    corrections = {}
    for line, row in read_rows(path, name, {"id", "action"}.issubset):
        valid = (
            not isinstance(row, UnreadableError)
            and isinstance(row.get("id"), str)
            and row.get("action") in ACTIONS
        )
        if isinstance(row, UnreadableError) or not valid:
            raise InputError(
                f'{name}, line {line} is not a correction. Write {{"id": "...", "action": "flip"}},'
                f" with an id from `headwater export` and one of the actions {', '.join(ACTIONS)}."
            )
        corrections[row["id"]] = row["action"]
    return corrections
