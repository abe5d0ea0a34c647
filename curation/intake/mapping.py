"""Apply a source's joins, decoding, field names and label names, ahead of the layouts."""

from pathlib import Path

from headwater.curation.intake.formats.detection import read_strictly
from headwater.curation.intake.rows import Fields, fold, identifiers, look_up
from headwater.curation.intake.values import decode, normalize_label
from headwater.errors import InputError
from headwater.settings.schema import Join, Source

_LABEL_FIELDS = ("winner", "label", "rating")
JoinKey = tuple[tuple[str, ...], ...]


class Mapper:
    """Rewrites a row as its source's settings say. Joined files are held in memory."""

    def __init__(self, source: Source, folder: Path) -> None:
        self._source = source
        self._joins = [_JoinedFile(fold(name), join, folder) for name, join in source.join.items()]
        self._labels = {normalize_label(label): meaning for label, meaning in source.labels.items()}

    def __call__(self, row: Fields) -> Fields:
        encoded = [name for name in map(fold, self._source.decode) if name in row]
        row = row | {name: decode(row[name]) for name in encoded}
        for joined in self._joins:
            row[joined.field] = joined.match(row)[0]
        row |= {name: look_up(row, path, None) for name, path in self._source.fields.items()}
        for name in _LABEL_FIELDS:
            if self._labels and name in row:
                row[name] = self._labels.get(normalize_label(row[name]), row[name])
        return row

    def joined_lines(self, row: Fields) -> list[tuple[str, int]]:
        """List the file and line of everything that was joined to a row."""
        return [(joined.path, line) for joined in self._joins for line in joined.match(row)[1]]


class _JoinedFile:
    """A file's rows by their join key. The matching row goes into a source's row as `field`."""

    def __init__(self, field: str, join: Join, folder: Path) -> None:
        self.field, self.path, self._on = field, join.path, list(join.on)
        self._index: dict[JoinKey, tuple[Fields, list[int]]] = {}
        columns = list(join.on.values())

        def with_key(line: int, row: Fields) -> tuple[int, Fields, JoinKey]:
            return line, row, _join_key(row, columns)

        path, is_header = folder / Path(join.path).expanduser(), set(map(fold, columns)).issubset
        for line, row, key in read_strictly(path, join.path, is_header, with_key, "Repair it."):
            if all(key):
                earlier, lines = self._index.setdefault(key, (row, []))
                lines.append(line)
                if earlier != row:
                    raise InputError(
                        f"{join.path}, line {line} has the same {', '.join(columns)} as an earlier"
                        " row. Join on fields that pick out one row."
                    )
        if not self._index:
            remedy = "Correct the join's `on`."
            raise InputError(f"No row of {join.path} has {', '.join(columns)}. {remedy}")

    def match(self, row: Fields) -> tuple[Fields, list[int]]:
        """Return the row that joins to `row`, and the lines on which it stands."""
        return self._index.get(_join_key(row, self._on), ({}, []))


def _join_key(row: Fields, paths: list[str]) -> JoinKey:
    return tuple(tuple(identifiers(look_up(row, path, None))) for path in paths)
