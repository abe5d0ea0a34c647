"""Apply a source's joins, decoding, field names and label names, ahead of the layouts."""

from pathlib import Path

from headwater.curation.intake.formats.detection import read_rows
from headwater.curation.intake.rows import (
    ABSENT,
    Fields,
    UnreadableError,
    fold,
    identifiers,
    look_up,
)
from headwater.curation.intake.values import decode, word
from headwater.errors import InputError
from headwater.settings.schema import Join, Source

_LABELLED = ("winner", "label", "rating")
Key = tuple[tuple[str, ...], ...]


class Mapper:
    def __init__(self, source: Source, folder: Path) -> None:
        self._source = source
        self._joins = [
            (fold(name), join, _index(join, folder)) for name, join in source.join.items()
        ]
        self._labels = {word(spelt): meant for spelt, meant in source.labels.items()}

    def __call__(self, row: Fields) -> Fields:
        row = row | {
            name: decode(row[name]) for name in map(fold, self._source.decode) if name in row
        }
        for name, join, index in self._joins:
            row[name] = index.get(_key(row, list(join.on)), ({}, []))[0]
        found = {name: look_up(row, path) for name, path in self._source.fields.items()}
        row |= {name: None if value is ABSENT else value for name, value in found.items()}
        if self._labels:
            row |= {
                name: self._labels.get(word(row[name]), row[name])
                for name in _LABELLED
                if name in row
            }
        return row

    def joined_lines(self, row: Fields) -> list[tuple[str, int]]:
        """List the file and line of everything that was joined to a row."""
        return [
            (join.path, line)
            for _, join, index in self._joins
            for line in index.get(_key(row, list(join.on)), ({}, []))[1]
        ]


def _key(row: Fields, paths: list[str]) -> Key:
    values = (look_up(row, path) for path in paths)
    return tuple(() if value is ABSENT else tuple(identifiers(value)) for value in values)


def _index(join: Join, folder: Path) -> dict[Key, tuple[Fields, list[int]]]:
    """Map each key to its row, and to the lines on which that stands."""
    paths = list(join.on.values())
    index: dict[Key, tuple[Fields, list[int]]] = {}
    wanted = {fold(path) for path in paths}
    for line, row in read_rows(folder / Path(join.path).expanduser(), join.path, wanted.issubset):
        try:
            if isinstance(row, UnreadableError):
                raise row
            key = _key(row, paths)
        except UnreadableError as problem:
            raise InputError(
                f"{join.path}, line {line} cannot be joined ({problem}). Repair it."
            ) from None
        if not all(key):
            continue
        earlier, lines = index.setdefault(key, (row, []))
        lines.append(line)
        if earlier != row:
            raise InputError(
                f"{join.path}, line {line} has the same {', '.join(paths)} as an earlier row."
                " Join on fields that pick out one row."
            )
    if not index:
        raise InputError(f"No row of {join.path} has {', '.join(paths)}. Correct the join's `on`.")
    return index
