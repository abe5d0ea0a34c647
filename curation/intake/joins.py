"""Join the rows of a second file to a source's rows, or to the messages inside them."""

import re
from pathlib import Path
from typing import Any

from headwater.curation.intake.formats.detection import read_strictly
from headwater.curation.intake.paths import look_up
from headwater.curation.intake.rows import Fields, fold, folded, identifiers
from headwater.curation.intake.values import decode
from headwater.curation.intake.vocabulary import FEEDBACK
from headwater.curation.intake.votes import has_votes
from headwater.errors import InputError
from headwater.settings.sources import Join

JoinKey = tuple[tuple[str, ...], ...]

_IN_MESSAGES = re.compile(r"messages\[\]\.(.+)")


class JoinedFile:
    """A file's rows by their join key, held in memory. A match becomes the field `field`.

    Several rows may match only if the field is `feedback`, since each is then a vote.
    """

    def __init__(self, field: str, join: Join, folder: Path) -> None:
        self.field, self.path = fold(field), join.path
        inner = [_IN_MESSAGES.fullmatch(path) for path in join.on]
        self.is_per_message = all(inner)
        self._on = [match[1] for match in inner if match] if all(inner) else list(join.on)
        self._index: dict[JoinKey, dict[int, Fields]] = {}
        columns = list(join.on.values())

        def with_key(line: int, row: Fields) -> tuple[int, Fields, JoinKey]:
            return line, row, _join_key(row, columns)

        path, is_header = folder / Path(join.path).expanduser(), set(map(fold, columns)).issubset
        for line, row, key in read_strictly(path, join.path, is_header, with_key, "Repair it."):
            if all(key):
                matches = self._index.setdefault(key, {})
                if self.field not in FEEDBACK and next(iter(matches.values()), row) != row:
                    raise InputError(
                        f"{join.path}, line {line} has the same {', '.join(columns)} as an earlier"
                        " row. Join on fields that pick out one row. If the rows are votes, name"
                        " the join `feedback`."
                    )
                matches[line] = row
        if not self._index:
            remedy = "Correct the join's `on`."
            raise InputError(f"No row of {join.path} has {', '.join(columns)}. {remedy}")
        votes = (row for rows in self._index.values() for row in rows.values())
        if self.is_per_message and self.field in FEEDBACK and not any(map(has_votes, votes)):
            remedy = "Name that column thumbs, rating or value."
            raise InputError(f"No column of {join.path} is known to hold the votes. {remedy}")

    def attach(self, row: Fields) -> tuple[Fields, list[int]]:
        """Return the row with what joins to it, and the lines on which that stands."""
        matches = self._index.get(_join_key(row, self._on), {})
        rows = list(matches.values())
        is_list = self.field in FEEDBACK and len(rows) > 1
        joined: Any = rows if is_list else rows[0] if rows else row.get(self.field) or {}
        return row | {self.field: joined}, list(matches)

    def attach_to_each(self, messages: Any) -> tuple[Any, list[int]]:
        if not isinstance(listed := decode(messages), list):
            return messages, []
        attached = [self.attach(folded(m)) if isinstance(m, dict) else (m, []) for m in listed]
        return [message for message, _ in attached], [n for _, lines in attached for n in lines]


def _join_key(row: Fields, paths: list[str]) -> JoinKey:
    return tuple(tuple(identifiers(look_up(row, path, None))) for path in paths)
