"""Labelled cases for a scorer: a table's rows, or the project's good and bad replies.

A table goes through no data stage. It has an index all the same, so requests reach its rows.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from headwater.assets.data.indexing import admitted, entry
from headwater.assets.inputs.files import file_named
from headwater.assets.training.splits import Split
from headwater.curation.intake.people import looks_like_a_person
from headwater.curation.intake.rows import Fields, UnreadableError, fold, identifiers
from headwater.curation.intake.values import is_thumb, parse_thumb
from headwater.curation.tables import Sheet, read_table
from headwater.errors import InputError
from headwater.hashing import digest
from headwater.ledger.entries import Build
from headwater.models.hub import ModelFiles
from headwater.models.serving.columns import encode, text_of
from headwater.people.ids import is_email, is_rounded
from headwater.records.examples import Origin
from headwater.records.schema import reply_text
from headwater.settings.methods import MethodSettings
from headwater.settings.table import OneOrMore
from headwater.stats.intervals import Floats
from headwater.steps.contract import Context
from headwater.steps.influence import opening_key

if TYPE_CHECKING:
    pass


class ScorerSettings(MethodSettings):
    label: str | None = None
    """For a table: the column to predict."""
    features: OneOrMore = []
    """For a table: the columns to predict it from. Unset: all that have no other part."""
    ignore: OneOrMore = []
    """For a table: columns to leave out of those."""
    subject_field: str | None = None
    """For a table: the column that says whose row it is, so that `trace` and `erase` reach it."""
    namespace: str | None = None
    """For a table: the namespace or source whose people it names. Unset: people of its own."""
    encoder: str | None = None
    """For feedback: a Hugging Face model, by name or folder. Unset: the reward model's."""


@dataclass(frozen=True)
class Case:
    origin: Origin
    fields: Fields  # a reply's text is its `response`
    label: int
    held_out: bool


@dataclass(frozen=True)
class IndexedTable:
    """The rows that may be used, in an order that depends on their content alone."""

    rows: dict[str, Fields]  # by id
    columns: list[str]
    index: pl.DataFrame
    people_columns: list[str]
    notes: list[str] = field(default_factory=list)


def open_table(
    context: Context,
    name: str,
    setting: str,
    source: str,
    needed: Mapping[str, Collection[str]],
    subject: str | None,
) -> IndexedTable:
    path = file_named(context, name, setting)
    sheet = read_table(path, needed, context.settings.checks.max_unreadable_share)
    people_columns = _people_columns(sheet, needed, subject)
    contents = {line: _digest(row, ()) for line, row in sheet.rows.items()}
    entries, seen = [], Counter[str]()
    for line in sorted(contents, key=lambda line: digest([context.settings.seed, contents[line]])):
        row = sheet.rows[line]
        try:
            people = {column: identifiers(row.get(column)) for column in people_columns}
            if any(is_rounded(person) for ids in people.values() for person in ids):
                raise UnreadableError
        except UnreadableError:
            raise InputError(
                f"{path.name}, line {line}: {' or '.join(people_columns)} is not text or a number,"
                " or is a number that was rounded. Correct it."
            ) from None
        seen[contents[line]] += 1
        said = _digest(row, people_columns)
        entries.append(
            entry(context, source, contents[line], people, name, line, seen[contents[line]], said)
        )
    index, usable = admitted(context, entries)
    rows = {row: sheet.rows[line] for row, line in usable.select("id", "line").iter_rows()}
    barred = [f"{len(contents) - len(rows):,} rows of {path.name} may not be used."] * (
        len(rows) < len(contents)
    )
    return IndexedTable(rows, sheet.columns, index, people_columns, sheet.notes + barred)


def _digest(row: Fields, without: Collection[str]) -> str:
    cells = ((name, text_of(value)) for name, value in row.items() if name not in without)
    return digest(repr(sorted(cell for cell in cells if cell[1])))


def _people_columns(
    sheet: Sheet, needed: Mapping[str, Collection[str]], subject: str | None
) -> list[str]:
    """List the columns that name people: `subject`, and any that look it and have no other part."""
    named = (names for setting, names in needed.items() if not setting.endswith(".ignore"))
    taken = {fold(name) for names in named for name in names}

    def names_people(column: str) -> bool:
        values = {text_of(row.get(column)) for row in sheet.rows.values()} - {None}
        is_flag = len(values) <= 2 and all(map(is_thumb, values))
        return any(is_email(str(value)) for value in values) or (
            looks_like_a_person(column, "author") and not is_flag
        )

    guessed = [column for column in sheet.columns if column not in taken and names_people(column)]
    return list(dict.fromkeys([*([fold(subject)] if subject else []), *guessed]))


def needs_of(settings: ScorerSettings, table: str) -> dict[str, list[str]]:
    named: dict[str, Sequence[str | None]] = {
        "label": [settings.label],
        "features": settings.features,
        "ignore": settings.ignore,
        "subject_field": [settings.subject_field],
    }
    return {f"{table}.{key}": [name for name in names if name] for key, names in named.items()}


def features_in(table: IndexedTable, settings: ScorerSettings, *others: str) -> list[str]:
    apart = {
        fold(name)
        for name in [settings.label, settings.subject_field, *settings.ignore, *others]
        if name
    }
    # A name or an email is no feature, and would be stored in the model as a category.
    unsettled = set(table.people_columns) - apart
    if unsettled and not settings.features:
        raise InputError(
            f"The table's column {min(unsettled)} looks like a person. Name it in subject_field or"
            " in ignore, so that erasure finds their rows. If it is a feature, list it in features."
        )
    return sorted(set(map(fold, settings.features) if settings.features else table.columns) - apart)


def from_table(
    context: Context,
    table: IndexedTable,
    features: Sequence[str],
    column: str,
    classes: Sequence[str] | None,
    positive: str | None = None,
) -> list[Case]:
    """A row whose label is missing, or none of the classes, is left out with a note."""
    cases, share = [], context.settings.filter.test_share
    known = {text_of(own): at for at, own in enumerate(classes or ())}
    for row, fields in table.rows.items():
        said = text_of(fields.get(fold(column)))
        try:
            label = (
                known.get(said)
                if classes
                else said == text_of(positive)
                if positive
                else parse_thumb(said)
            )
        except UnreadableError:
            label = None
        if said is not None and label is not None:
            opening = digest([text_of(fields.get(name)) for name in features])
            origin = Origin(id=row, opening=opening, voters=(row,))
            cases.append(Case(origin, fields, int(label), chance(context, "test", origin) < share))
    if left := len(table.rows) - len(cases):
        table.notes.append(f"{left:,} rows have no usable {column}, and were left out.")
    return cases


def from_feedback(context: Context, source: str | None = None) -> list[Case]:
    """A pair gives a good case and a bad one."""
    rows, cases = context.rows("relabelled"), []
    for name in ("train", "test"):
        split = Split(context, rows.filter(source=source) if source else rows, name)
        said = [
            (p.origin, side, good)
            for p in split.pairs
            for side, good in ((p.chosen, True), (p.rejected, False))
        ]
        said += [(own.origin, own.reply, own.good) for own in split.replies if own.good is not None]
        cases += [
            Case(origin, {"response": reply_text(side)}, int(good), name == "test")
            for origin, side, good in said
        ]
    return cases


def chance(context: Context, purpose: str, origin: Origin) -> float:
    """From 0 to 1, by content. Cases with the same opening get the same."""
    return int(digest([purpose, context.settings.seed, origin.opening])[:12], 16) / 16**12


def inputs_of(
    context: Context, cases: Sequence[Case], inputs: Mapping[str, Any], encoder: ModelFiles | None
) -> Floats:
    if "columns" in inputs:
        return encode(inputs["columns"], [case.fields for case in cases])
    from headwater.models.embedding import Embedder
    from headwater.models.loading import choose_device

    assert encoder is not None
    embed = Embedder(encoder, choose_device(context.settings.device), context.workspace.cache)
    texts, owners = (
        [case.fields["response"] for case in cases],
        [case.origin.owners for case in cases],
    )
    return embed(texts, owners).astype(float) if cases else np.zeros((0, 0))


def unseen(context: Context, cases: Sequence[Case], builds: Collection[Build]) -> list[Case]:
    """Held out, and shaping none of these models, even under another seed or share."""
    seen = {key for own in builds for key in context.table(own, "consumed")["opening"]}
    return [
        own
        for own in cases
        if own.held_out and opening_key(context, own.origin.opening) not in seen
    ]
