"""What is to be forgotten, what is to be kept and what was never seen: from files, or from rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from headwater.assets.inputs.files import file_named
from headwater.assets.training.splits import Split
from headwater.curation.questions import read_questions
from headwater.hashing import digest
from headwater.ledger.entries import Build
from headwater.records.examples import Example
from headwater.records.questions import Question
from headwater.records.schema import SCHEMA, conform
from headwater.settings.unlearning import UnlearnedPolicySettings
from headwater.steps.contract import Context
from headwater.steps.influence import opening_key


@dataclass(frozen=True)
class Sets:
    forget: Sequence[Question]
    retain: Sequence[Question]
    holdout: Sequence[Question]


def from_file(context: Context, name: str | None, setting: str) -> list[Question]:
    return read_questions(file_named(context, name, setting), context.settings.seed) if name else []


def sets_from_files(context: Context, table: UnlearnedPolicySettings) -> Sets:
    names = ("forget", "retain", "holdout")
    return Sets(*(from_file(context, getattr(table, n), f"unlearned_policy.{n}") for n in names))


def sets_from_rows(context: Context, policy: Build, forget: pl.Series | None = None) -> Sets:
    """`retain` is what the policy trained on and still may. `forget` has rows' ids."""
    rows, consumed = context.rows("relabelled"), context.table(policy, "consumed")
    trained = rows.join(consumed.filter(via="trained"), on="id", how="semi")
    seen = set(consumed["opening"])
    holdout = [
        q for q in _questions(context, rows, "test") if opening_key(context, q.group) not in seen
    ]
    retain = _questions(context, trained.with_columns(split=pl.lit("train")), "train")
    if forget is None:
        return Sets([], retain, holdout)
    # What somebody else has also said is theirs to keep.
    remaining = {_content(own) for own in _questions(context, rows, "train")}
    theirs = _questions(
        context, _stored(context, forget).with_columns(split=pl.lit("train")), "train"
    )
    distinct = {_content(own): own for own in theirs if _content(own) not in remaining}
    return Sets(list(distinct.values()), retain or _questions(context, rows, "train"), holdout)


def sets_of(context: Context, unlearned: Build) -> Sets:
    """Those that a build of `unlearned_policy` was made with."""
    table = context.settings.unlearned_policy
    if table and table.forget:
        return sets_from_files(context, table)
    policy = context.workspace.ledger.parent_of(unlearned)
    return sets_from_rows(context, policy, context.table(unlearned, "forget")["id"])


def _stored(context: Context, ids: pl.Series) -> pl.DataFrame:
    """The rows from the newest versions that still have them, as labelled if they ever were."""
    store, ledger = context.workspace.store, context.workspace.ledger
    builds = (
        build for asset in ("relabelled", "minimized") for build in ledger.history(Build, asset)
    )
    found = SCHEMA.to_frame()
    for version in dict.fromkeys(build.version for build in builds):
        if found.height < len(ids) and store.has("rows", version):
            wanted = pl.col("id").is_in(ids.implode()) & ~pl.col("id").is_in(found["id"].implode())
            found = pl.concat(
                [found, conform(store.scan("rows", version, True).filter(wanted).collect())]
            )
    return found


def _questions(context: Context, rows: pl.DataFrame, split: str) -> list[Question]:
    own = Split(context, rows, split)
    lessons: list[Example] = [*own.pairs, *(r for r in own.replies if r.good is not False)]
    return [Question.of(lesson) for lesson in lessons]


def _content(question: Question) -> str:
    return digest([question.prompt, question.answer])
