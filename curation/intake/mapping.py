"""Rewrite a row under Headwater's names, as a preset and the source's own settings say."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from headwater.curation.intake import vocabulary
from headwater.curation.intake.joins import JoinedFile
from headwater.curation.intake.paths import look_up, search
from headwater.curation.intake.presets import Preset, preset_of, presets
from headwater.curation.intake.rows import (
    Fields,
    MappedRow,
    UnreadableError,
    fold,
    folded,
    is_blank,
)
from headwater.curation.intake.values import decode
from headwater.settings.sources import Source

_TEXT = frozenset().union(*vocabulary.TEXT_GROUPS)
_LABELS = frozenset().union(*vocabulary.LABEL_GROUPS, ["winner_model_a", "winner_model_b"])
_SIDES = frozenset({"response_a", "response_b"})
_CONVERSATION = _TEXT - {*vocabulary.SYSTEM, *vocabulary.EDITED} | _SIDES | {"last_message"}


class Mapping:
    """A source's settings on top of a preset's. Where both map the same thing, the source wins."""

    def __init__(self, source: Source, preset: Preset | None = None) -> None:
        self.name, self._given = preset.name if preset else None, set(source.fields)
        defaults = dict(preset.settings) if preset else {}
        self.people_hints = [
            defaults.pop(name, []) for name in ("subject_field", "annotator_field")
        ]
        self.time_hint = defaults.pop("time_field", None)
        self.each, self._where = defaults.pop("each", None), defaults.pop("where", None)
        fields = dict(defaults.get("fields", {}))
        if self._given & _LABELS:
            fields = {name: path for name, path in fields.items() if name not in _LABELS}
            defaults = {k: v for k, v in defaults.items() if k not in ("labels", "rating_scale")}
        if self._given & _CONVERSATION - fields.keys():  # the source reads another layout
            fields = {name: path for name, path in fields.items() if name not in _CONVERSATION}
        ignore = [*defaults.get("ignore", []), *source.ignore]
        merged = defaults | source.model_dump(exclude_defaults=True)
        self.source = Source(**merged | {"fields": fields | source.fields, "ignore": ignore})
        # A tool's own columns, such as `name` and `output`, mean nothing to the layouts.
        self._hides_text = bool(fields.keys() & _CONVERSATION or self.source.unwrap)
        self._ignored = set(map(fold, source.ignore))

    def __call__(self, row: Fields) -> MappedRow:
        if self._where and not self.source.where and _is_false(search(self._where, row)):
            raise UnreadableError("not_selected")
        if not (self.source.fields or self._hides_text or self._ignored):
            return MappedRow.of(row, row, self.name)
        inner = decode(look_up(row, self.source.unwrap, None)) if self.source.unwrap else {}
        inner = folded(inner) if isinstance(inner, dict) else {}
        original = inner | row
        values: Fields = {}
        for name, path in self.source.fields.items():
            value = look_up(original, path, None)
            if name in self._given or value not in (None, [], {}, ""):
                values[name] = value
        hidden = self._hidden(original, values.keys(), inner.keys())
        visible = {name: value for name, value in (row | inner).items() if name not in hidden}
        filled = [name for name, value in values.items() if not is_blank(value)]
        return MappedRow.of(visible | values, original, self.name, filled)

    def _hidden(self, row: Fields, mapped: Collection[str], inner: Collection[str]) -> set[str]:
        """Return the fields that a layout might read in place of the mapped ones."""
        hidden = {*self._ignored, *(fold(path) for path in self.source.fields.values())}
        hidden.update(
            *(group for group in vocabulary.TEXT_GROUPS if any(n in mapped for n in group))
        )
        hidden &= _TEXT | _LABELS | self._ignored | set(_matching(vocabulary.REPLY_COLUMN, row))
        if self._hides_text:
            hidden |= _TEXT.difference(inner)
        if not _SIDES.isdisjoint(mapped):
            hidden.update(set(_matching(vocabulary.REPLY_COLUMN, row)) - _SIDES)
        if not _LABELS.isdisjoint(self.source.fields):
            hidden.update(_LABELS, _matching(vocabulary.VOTE_COLUMN, row))
        return hidden


class Mapper:
    """Turns each row of a file into the rows that the layouts read."""

    def __init__(self, source: Source, folder: Path) -> None:
        self._source = source
        self._joins = [JoinedFile(name, join, folder) for name, join in source.join.items()]
        self._mappings: dict[str | None, Mapping] = {None: Mapping(source)}

    def mapping(self, preset: str | None) -> Mapping:
        if preset not in self._mappings:
            self._mappings[preset] = Mapping(self._source, presets()[str(preset)])
        return self._mappings[preset]

    def __call__(self, row: Fields) -> list[MappedRow]:
        source = self._source
        if encoded := [name for name in map(fold, source.decode) if name in row]:
            row = row | {name: decode(row[name]) for name in encoded}
        items = _expand(row, source.each) if source.each else [row]
        mapped, problem = [], UnreadableError("no_label")
        for item, mapping in chain.from_iterable(map(self._with_presets, items)):
            try:
                mapped.append(self._map(item, mapping))
            except UnreadableError as error:
                problem = error
        if not mapped:
            raise problem
        return mapped

    def _with_presets(self, row: Fields) -> Iterator[tuple[Fields, Mapping]]:
        is_auto = self._source.format == "auto"
        preset = preset_of(row) if is_auto else presets().get(self._source.format)
        mapping = self.mapping(preset.name if preset else None)
        for item in _expand(row, mapping.each) if mapping.each else [row]:
            if preset and "fields" not in preset.settings:
                unpacked = {name: value for name, value in item.items() if name not in preset.has}
                inner = preset_of(unpacked)
                yield unpacked, self.mapping(inner.name if inner else None)
            else:
                yield item, mapping

    def _map(self, row: Fields, mapping: Mapping) -> MappedRow:
        joined: list[tuple[str, int]] = []
        for file in (file for file in self._joins if not file.is_per_message):
            row, lines = file.attach(row)
            joined += [(file.path, line) for line in lines]
        if self._source.where and _is_false(search(self._source.where, row)):
            raise UnreadableError("not_selected")
        mapped = mapping(row)
        for file in (file for file in self._joins if file.is_per_message):
            for name in mapped.keys() & vocabulary.MESSAGES:
                mapped[name], lines = file.attach_to_each(mapped[name])
                joined += [(file.path, line) for line in lines]
        mapped.joined = joined
        return mapped


def _expand(row: Fields, path: str) -> list[Fields]:
    """Make a row of each object in a list, with the fields of the row that held it."""
    items = decode(look_up(row, path, None))
    rest = {name: value for name, value in row.items() if name != fold(path)}
    objects = items if isinstance(items, list) else [items]
    return [rest | folded(item) for item in objects if isinstance(item, dict)]


def _matching(pattern: Any, names: Iterable[str]) -> Iterator[str]:
    return filter(pattern.fullmatch, names)


def _is_false(value: Any) -> bool:
    """Whether JMESPath takes a value for false. Unlike Python, it takes 0 for true."""
    return value is None or value is False or value in ("", [], {})
