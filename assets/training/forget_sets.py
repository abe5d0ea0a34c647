"""Build the forget, retain and holdout sets for unlearning, from files or from rows."""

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
class ForgetSets:
    forget: Sequence[Question]
    retain: Sequence[Question]
    holdout: Sequence[Question]


def from_file(context: Context, name: str | None, setting: str) -> list[Question]:
    return read_questions(file_named(context, name, setting), context.settings.seed) if name else []


def sets_from_files(context: Context, table: UnlearnedPolicySettings) -> ForgetSets:
    names = ("forget", "retain", "holdout")
    return ForgetSets(
        *(from_file(context, getattr(table, n), f"unlearned_policy.{n}") for n in names)
    )


def sets_from_rows(context: Context, policy: Build, forget: pl.Series | None = None) -> ForgetSets:
    """Build the sets for forgetting the rows with these ids. The policy's other rows are kept."""
    rows, consumed = context.rows("relabelled"), context.table(policy, "consumed")
    trained = rows.join(consumed.filter(via="trained"), on="id", how="semi")
    seen, test = set(consumed["opening"]), _questions(context, rows, "test")
    holdout = [question for question in test if opening_key(context, question.group) not in seen]
    retain = _questions(context, trained.with_columns(split=pl.lit("train")), "train")
    if forget is None:
        return ForgetSets([], retain, holdout)
    # Text that a remaining row also has is not forgotten.
    remaining = _questions(context, rows, "train")
    kept = set(map(_content, remaining))
    erased = _stored_rows(context, forget).with_columns(split=pl.lit("train"))
    distinct = {_content(question): question for question in _questions(context, erased, "train")}
    to_forget = [question for content, question in distinct.items() if content not in kept]
    return ForgetSets(to_forget, retain or remaining, holdout)


def sets_of(context: Context, unlearned: Build) -> ForgetSets:
    """Return the sets that a build of `unlearned_policy` was made with."""
    table = context.settings.unlearned_policy
    if table and table.forget:
        return sets_from_files(context, table)
    policy = context.workspace.ledger.parent_of(unlearned)
    return sets_from_rows(context, policy, context.table(unlearned, "forget")["id"])


def _stored_rows(context: Context, ids: pl.Series) -> pl.DataFrame:
    """Read rows from the newest versions that still have them, preferring relabelled ones."""
    store, ledger = context.workspace.store, context.workspace.ledger
    builds = [*ledger.history(Build, "relabelled"), *ledger.history(Build, "minimized")]
    rows = SCHEMA.to_frame()
    for version in dict.fromkeys(build.version for build in builds):
        if rows.height < len(ids) and store.has("rows", version):
            wanted = pl.col("id").is_in(ids.implode()) & ~pl.col("id").is_in(rows["id"].implode())
            more = store.scan("rows", version, True).filter(wanted).collect()
            rows = pl.concat([rows, conform(more)])
    return rows


def _questions(context: Context, rows: pl.DataFrame, name: str) -> list[Question]:
    split = Split(context, rows, name)
    examples: list[Example] = [*split.pairs, *(r for r in split.replies if r.good is not False)]
    return [Question.of(example) for example in examples]


def _content(question: Question) -> str:
    return digest([question.prompt, question.answer])
