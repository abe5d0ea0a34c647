"""Labelled cases for a scorer: a table's rows, or the project's good and bad replies.

A table goes through no data stage. It has an index all the same, so requests reach its rows.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from headwater.assets.studies.contenders import file_named
from headwater.assets.training.teaching import Split, opening_key
from headwater.curation.intake.rows import Fields, UnreadableError, fold, identifiers
from headwater.curation.intake.values import parse_thumb
from headwater.curation.tables import read_table
from headwater.errors import InputError
from headwater.hashing import digest
from headwater.ledger.entries import SUPPRESSING, Build
from headwater.lessons import Origin
from headwater.models.hub import ModelFiles
from headwater.models.serving.columns import encode, text_of
from headwater.records import INDEX, reply_text
from headwater.restrictions import Restrictions, covered_by
from headwater.settings.scorers import Scorer
from headwater.statistics import Floats
from headwater.steps.contract import Context


@dataclass(frozen=True)
class Case:
    origin: Origin
    fields: Fields  # a reply's text is its `response`
    label: int
    held_out: bool


@dataclass(frozen=True)
class Table:
    """The rows that may be used, in an order that depends on their content alone."""

    rows: dict[str, Fields]  # by id
    columns: list[str]
    index: pl.DataFrame
    notes: list[str] = field(default_factory=list)


def open_table(
    context: Context,
    name: str,
    setting: str,
    source: str,
    needed: Mapping[str, Collection[str]],
    subject: str | None,
) -> Table:
    path = file_named(context, name, setting)
    sheet = read_table(path, needed, context.settings.checks.max_unreadable_share)
    contents = {
        line: digest(repr(sorted((k, text_of(v)) for k, v in row.items() if text_of(v))))
        for line, row in sheet.rows.items()
    }
    entries, seen = [], Counter[str]()
    for line in sorted(contents, key=lambda line: digest([context.settings.seed, contents[line]])):
        try:
            people = identifiers(sheet.rows[line].get(fold(subject))) if subject else []
        except UnreadableError:
            raise InputError(
                f"{path.name}, line {line}: {subject} is not text or a number. Correct it."
            ) from None
        seen[contents[line]] += 1
        entries.append(
            entry(context, source, contents[line], people, name, line, seen[contents[line]])
        )
    index, usable = admitted(context, entries)
    rows = {row: sheet.rows[line] for row, line in usable.select("id", "line").iter_rows()}
    barred = [f"{len(contents) - len(rows):,} rows of {path.name} may not be used."] * (
        len(rows) < len(contents)
    )
    return Table(rows, sheet.columns, index, sheet.notes + barred)


def entry(
    context: Context,
    source: str,
    content: str,
    people: Sequence[str],
    file: str,
    line: int,
    number: int = 1,
) -> dict[str, Any]:
    key = context.workspace.key
    return {
        "id": key.hash("id", [source, content, number]),
        "source": source,
        "people": [{"role": "author", "pseudonym": key.pseudonym(own)} for own in people],
        "copy_key": key.hash("table row", content),
        "file": file,
        "line": line,
    }


def admitted(
    context: Context, entries: Sequence[Mapping[str, Any]]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The index, which leaves out whatever was erased, and the part of it that may be used."""
    erased = covered_by(context.workspace.ledger.requests(*SUPPRESSING))
    index = pl.DataFrame(list(entries), INDEX).filter(~erased)
    restrictions = Restrictions.in_force(context.workspace, context.settings)
    return index, index.filter(restrictions.reason().is_null())


def needs_of(settings: Scorer, table: str) -> dict[str, list[str]]:
    named: dict[str, Sequence[str | None]] = {
        "label": [settings.label],
        "features": settings.features,
        "ignore": settings.ignore,
        "subject_field": [settings.subject_field],
    }
    return {f"{table}.{key}": [name for name in names if name] for key, names in named.items()}


def features_in(table: Table, settings: Scorer, *others: str) -> list[str]:
    apart = {
        fold(name)
        for name in [settings.label, settings.subject_field, *settings.ignore, *others]
        if name
    }
    return sorted(set(map(fold, settings.features) if settings.features else table.columns) - apart)


def from_table(
    context: Context,
    table: Table,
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
