"""Labelled cases for a scorer: a table's rows, or the project's good and bad replies.

A table bypasses the data steps, but it is indexed so that requests reach its rows.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from headwater.assets.data.indexing import admitted, index_entry
from headwater.assets.inputs.encoders import load_embedder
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
from headwater.settings.methods import ScorerSettings
from headwater.stats.intervals import Floats
from headwater.steps.contract import Context
from headwater.steps.influence import opening_key


@dataclass(frozen=True)
class Case:
    origin: Origin
    fields: Fields  # a reply's text is its `response`
    label: int
    held_out: bool


@dataclass(frozen=True)
class IndexedTable:
    """A table's usable rows, in an order that depends on their content alone."""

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
    """Read and index a table. `needed` lists the columns that each setting requires."""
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
        sha256, anonymous = contents[line], _digest(row, people_columns)
        seen[sha256] += 1
        entries.append(
            index_entry(context, source, sha256, people, name, line, seen[sha256], anonymous)
        )
    index, usable = admitted(context, entries)
    rows = {row: sheet.rows[line] for row, line in usable.select("id", "line").iter_rows()}
    barred = len(contents) - len(rows)
    notes = [f"{barred:,} rows of {path.name} may not be used."] if barred else []
    return IndexedTable(rows, sheet.columns, index, people_columns, sheet.notes + notes)


def _digest(row: Fields, without: Collection[str]) -> str:
    cells = ((name, text_of(value)) for name, value in row.items() if name not in without)
    return digest(repr(sorted(cell for cell in cells if cell[1])))


def _people_columns(
    sheet: Sheet, needed: Mapping[str, Collection[str]], subject: str | None
) -> list[str]:
    """List the columns that name people: `subject`, and any unassigned one that seems to."""
    named = (names for setting, names in needed.items() if not setting.endswith(".ignore"))
    taken = {fold(name) for names in named for name in names}

    def names_people(column: str) -> bool:
        values = {text_of(row.get(column)) for row in sheet.rows.values()} - {None}
        is_flag = len(values) <= 2 and all(map(is_thumb, values))
        has_emails = any(is_email(str(value)) for value in values)
        return has_emails or (looks_like_a_person(column, "author") and not is_flag)

    guessed = [column for column in sheet.columns if column not in taken and names_people(column)]
    return list(dict.fromkeys([fold(subject), *guessed] if subject else guessed))


def needs_of(settings: ScorerSettings, table: str) -> dict[str, list[str]]:
    """Map each setting that names columns to those columns."""
    named: dict[str, Sequence[str | None]] = {
        "label": [settings.label],
        "features": settings.features,
        "ignore": settings.ignore,
        "subject_field": [settings.subject_field],
    }
    return {f"{table}.{key}": [name for name in names if name] for key, names in named.items()}


def features_in(table: IndexedTable, settings: ScorerSettings, *others: str) -> list[str]:
    """List the feature columns. `others` are further columns that have another role."""
    reserved = [settings.label, settings.subject_field, *settings.ignore, *others]
    excluded = {fold(name) for name in reserved if name}
    # A name or an email is no feature, and would be stored in the model as a category.
    unassigned = set(table.people_columns) - excluded
    if unassigned and not settings.features:
        raise InputError(
            f"The table's column {min(unassigned)} looks like a person. Name it in subject_field or"
            " in ignore, so that erasure finds their rows. If it is a feature, list it in features."
        )
    columns = map(fold, settings.features) if settings.features else table.columns
    return sorted(set(columns) - excluded)


def from_table(
    context: Context,
    table: IndexedTable,
    features: Sequence[str],
    column: str,
    classes: Sequence[str] | None,
    positive: str | None = None,
) -> list[Case]:
    """Make a case of each row. A row with a missing or unknown label is left out, with a note."""
    cases, share = [], context.settings.filter.test_share
    class_numbers = {text_of(name): number for number, name in enumerate(classes or ())}
    for row, fields in table.rows.items():
        text = text_of(fields.get(fold(column)))
        label: float | None = None
        if classes:
            label = class_numbers.get(text)
        elif positive:
            label = text == text_of(positive)
        else:
            with suppress(UnreadableError):
                label = parse_thumb(text)
        if text is not None and label is not None:
            opening = digest([text_of(fields.get(name)) for name in features])
            origin = Origin(id=row, opening=opening, voters=(row,))
            cases.append(
                Case(origin, fields, int(label), uniform_hash(context, "test", origin) < share)
            )
    if left_out := len(table.rows) - len(cases):
        table.notes.append(f"{left_out:,} rows have no usable {column}, and were left out.")
    return cases


def from_feedback(context: Context, source: str | None = None) -> list[Case]:
    """Make a case of each rated reply, and a good and a bad case of each pair."""
    rows, cases = context.rows("relabelled"), []
    for name in ("train", "test"):
        split = Split(context, rows.filter(source=source) if source else rows, name)
        rated = []
        for pair in split.pairs:
            rated += [(pair.origin, pair.chosen, True), (pair.origin, pair.rejected, False)]
        rated += [(r.origin, r.reply, r.good) for r in split.replies if r.good is not None]
        for origin, reply, good in rated:
            cases.append(Case(origin, {"response": reply_text(reply)}, int(good), name == "test"))
    return cases


def uniform_hash(context: Context, purpose: str, origin: Origin) -> float:
    """Hash a case to a uniform number in [0, 1). Cases with the same opening get the same one."""
    return int(digest([purpose, context.settings.seed, origin.opening])[:12], 16) / 16**12


def inputs_of(
    context: Context, cases: Sequence[Case], inputs: Mapping[str, Any], encoder: ModelFiles | None
) -> Floats:
    """Return the cases' encoded columns, or else their embeddings, as [cases, features]."""
    if "columns" in inputs:
        return encode(inputs["columns"], [case.fields for case in cases])
    assert encoder is not None
    embed = load_embedder(context, encoder)
    texts = [case.fields["response"] for case in cases]
    owners = [case.origin.owners for case in cases]
    return embed(texts, owners).astype(float) if cases else np.zeros((0, 0))


def unseen(context: Context, cases: Sequence[Case], builds: Collection[Build]) -> list[Case]:
    """Keep the held-out cases that no build learned from, even under another seed or share."""
    seen = {key for build in builds for key in context.table(build, "consumed")["opening"]}
    return [c for c in cases if c.held_out and opening_key(context, c.origin.opening) not in seen]
