"""Complete a layout's record with what stands beside its text: people, time, key and consent."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping
from itertools import chain

from headwater.curation.intake import fields, mapping
from headwater.curation.intake.conversations.envelopes import role_of
from headwater.curation.intake.conversations.parts import as_json
from headwater.curation.intake.labels import Labels, LabelTally
from headwater.curation.intake.people import PeopleFinder, PersonRef, UnclearPersonError
from headwater.curation.intake.rows import MappedRow, UnreadableError, first, identifiers
from headwater.curation.intake.scales import Scale
from headwater.curation.intake.unused import UnusedFields
from headwater.curation.intake.vocabulary import FEEDBACK
from headwater.errors import InputError
from headwater.records.schema import CONVERSATION, Row
from headwater.settings.sources import Source

Location = tuple[str | None, int, str | None]  # a joined file or None, a line, and a person

_ENCODER = json.JSONEncoder(ensure_ascii=False, default=str, check_circular=False)


class RowContext:
    """How one file's rows are read under one preset, or under none."""

    def __init__(
        self,
        file: str,
        declared: Source,
        merged: mapping.Mapping,
        former_fields: Collection[str],
        scales: Mapping[str, Scale],
    ) -> None:
        self.source, self.find_unused = merged.source, UnusedFields(merged.source)
        self._file, self._scales, self._time_hint = file, scales, merged.time_hint
        self._find_people = PeopleFinder(declared, former_fields, *merged.people_hints)
        self._labels: Labels | None = None

    def labels(self, tally: LabelTally) -> Labels:
        """Return a reader of labels that notes what it sees in `tally`."""
        if self._labels is None or self._labels.tally is not tally:
            self._labels = Labels(self.source, self._scales, tally)
        return self._labels

    def people(self, row: MappedRow, line: int) -> list[PersonRef]:
        try:
            return self._find_people(row.original)
        except UnclearPersonError as error:
            raise InputError(f"{self._file}, line {line} {error}") from None

    def complete(
        self,
        record: Row,
        row: MappedRow,
        line: int,
        tally: LabelTally,
        line_of: Mapping[int, int] | None,
    ) -> Row:
        """Complete a record. If it was made of several rows, `line_of` has their lines by id."""
        members = record.pop("rows", []) + ([] if line_of else [row])
        members = [m if isinstance(m, MappedRow) else MappedRow.of(m, m) for m in members]
        originals, turns = [member.original for member in members], record.get("turns", ())
        people = [self.people(member, line) for member in members]
        if not (any(people) or self.source.subject_field):  # then each message may name them
            asked = (turn for turn in turns if len(turn) > 2 and role_of(turn) == "user")
            people[0] = [
                ref for turn in asked for ref in self.people(MappedRow.of(turn, turn), line)
            ]
        if record["kind"] != "pair":
            record.setdefault("model_a", first(members[0], "model", "model_name"))
        rated, labels = [*turns, *(members if line_of else ())], self.labels(tally)
        votes = (vote for t in rated for n in FEEDBACK if n in t for vote in labels.votes(t, n))
        record["voters"] = [*identifiers(record.get("voters")), *(vote.voter for vote in votes)]
        everyone = list(chain(*people))
        record |= fields.read_fields(record, originals, everyone, self.source, self._time_hint)
        record.pop("turns", None)
        if len(record["authors"]) > 1:
            record["writers"] = _writers(record, members, people)
        if line_of:  # the first row gives the key, and the file decides which record is later
            record |= fields.read_revision(originals[0], self.source)
            located = zip(members, people, strict=True)
            places = [place for m, refs in located for place in _places(m, line_of[id(m)], refs)]
            record |= {"position": 0, "revised": None, "places": places}
        else:
            record |= fields.read_revision(row.original, self.source) | {"position": line}
            record["places"] = _places(row, line, []) if self.source.join else []
        record["tools"] = as_json(record.get("tools") or (None if line_of else row.get("tools")))
        try:
            _ENCODER.encode(record).encode()
        except UnicodeEncodeError:
            raise UnreadableError("not_valid_text") from None
        if not fields.has_consent(originals, self.source):
            record["problem"] = "no_consent"
        return record


def _places(row: MappedRow, line: int, people: list[PersonRef]) -> list[Location]:
    """List a row's line and those joined to it, once for each person that it names."""
    ids: list[str | None] = [ref.person for ref in people]
    lines = [(None, line), *row.joined]
    return [(file, number, person) for file, number in lines for person in ids or [None]]


def _writers(record: Row, rows: list[MappedRow], people: list[list[PersonRef]]) -> list[str | None]:
    """Name the author of each turn of a record: that of the one row that has the turn's text."""
    authors: dict[str, set[str]] = defaultdict(set)
    for row, refs in zip(rows, people, strict=True):
        for text in (value.strip() for value in row.values() if isinstance(value, str)):
            authors[text] |= {ref.person for ref in refs if ref.role == "author" and ref.is_main}
    by_turn = (authors[turn["content"].strip()] for side in CONVERSATION for turn in record[side])
    return [min(candidates) if len(candidates) == 1 else None for candidates in by_turn]
