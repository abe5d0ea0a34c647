"""The one record schema, shared by every data stage.

kind      prompt       a             b             label
pair      shared turns one side      the other     1: a is better, 0: b is, 0.5: a tie
rating    shared turns the reply     empty         0 (bad) to 1 (good)
chat      empty        every turn    empty         any overall rating; a turn may have its own
episode   the task     every step    empty         the final reward
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from typing import Any, NotRequired, TypedDict

import polars as pl

from headwater.records.row_hashes import row_hashes, version_from

Row = dict[str, Any]
CONVERSATION = ("prompt", "a", "b")
# What stands in for personal data in a minimized text, such as [PERSON_1].
PLACEHOLDER = re.compile(r"\[([A-Z][A-Z_]{0,31})_(\d{1,9})\]")


class Message(TypedDict):
    role: str
    content: str
    tool_calls: NotRequired[str | None]  # JSON
    score: NotRequired[float | None]
    tool_call_id: NotRequired[str | None]  # of the call that a tool's message answers
    reasoning_content: NotRequired[str | None]
    weight: NotRequired[float | None]  # 0 on a reply that is context, and is never trained on


_TURN = {"role": pl.String, "content": pl.String, "tool_calls": pl.String, "score": pl.Float64}
_TURN |= {"tool_call_id": pl.String, "reasoning_content": pl.String, "weight": pl.Float64}
_MESSAGES = pl.List(pl.Struct(_TURN))
_IDENTITY = pl.Struct(dict.fromkeys(["role", "field", "pseudonym", "lookalike"], pl.String()))
_PEOPLE = pl.List(pl.Struct({"role": pl.String, "pseudonym": pl.String}))
_VOTES = pl.List(pl.Struct({"id": pl.String, "label": pl.Float64}))
_TEXT_TERMS = dict.fromkeys(["licence", "legal_basis", "purpose"], pl.String())
_TERMS = pl.Struct(_TEXT_TERMS | {"retention_days": pl.Int64})
_COLUMNS: dict[str, tuple[pl.DataType, str]] = {
    "id": (pl.String(), "A keyed hash of the row's source, people and content."),
    "source": (pl.String(), "The source's name in the settings."),
    "kind": (pl.String(), "pair, rating, chat or episode."),
    "prompt": (_MESSAGES, "The turns that both sides share."),
    "a": (_MESSAGES, "One side of a pair, or the only reply."),
    "b": (_MESSAGES, "The other side of a pair."),
    "label": (pl.Float64(), "For a pair, 1 if a won, 0 if b did, 0.5 if tied. Otherwise a rating."),
    "tools": (pl.String(), "The tools on offer, as JSON."),
    "people": (_PEOPLE, "Its authors and annotators, by pseudonym."),
    "owner": (pl.Int16(), "The bucket of its first author, which decides its shard."),
    "model_a": (pl.String(), "The model that wrote a."),
    "model_b": (pl.String(), "The model that wrote b."),
    "segment": (pl.String(), "The value of the source's segment_field."),
    "time": (pl.Datetime("us"), "The value of the source's time_field, in UTC."),
    "terms": (_TERMS, "What was declared of its source."),
    "deleted": (pl.Boolean(), "Whether the source marks part of it as deleted."),
    "kept": (pl.String(), "The fields in the source's keep, as JSON. Cleared by filtered."),
    "identifiers": (
        pl.List(pl.String),
        "Its authors' ids, names and emails, where its text has them. Cleared by minimized.",
    ),
    "copy_key": (pl.String(), "Shared by exact copies, in either order of sides."),
    "split": (pl.String(), "train or test. Set by filtered."),
    "votes": (_VOTES, "Each row that voted on this one, and how. Set by relabelled."),
    "original_label": (pl.Float64(), "The label before relabelled."),
    "label_reason": (pl.String(), "What settled the label, where it was no plain vote."),
    "decided_by": (pl.String(), "Who or what settled it."),
}
SCHEMA = pl.Schema({name: dtype for name, (dtype, _) in _COLUMNS.items()})
MEANINGS = {name: meaning for name, (_, meaning) in _COLUMNS.items()}

# The columns that are kept beside a row to recognize it. None of them enters a data version.
MARKS = pl.Schema(
    {
        "identities": pl.List(_IDENTITY),  # every id on the row, as `people.ids.Identity`
        # For a row made from several lines: each line, once for each person that it names.
        # `file` is null for the row's own file.
        "places": pl.List(pl.Struct({"file": pl.String, "line": pl.Int64, "pseudonym": pl.String})),
        "content": pl.String(),  # with `weight`, from `people.content`
        "weight": pl.Int8(),
        "record_key": pl.String(),  # a keyed hash of the source's `key_field`
        "key": pl.String(),  # that field itself, for a row in a database, which has no line
    }
)

# The index: enough to decide later whether a row may still be used, and to say where it came from.
INDEX = pl.Schema(
    {name: SCHEMA[name] for name in ("id", "source", "people", "time", "copy_key")}
    | {"file": pl.String(), "line": pl.Int64(), **MARKS}
)

# What became of a row that did not pass through a stage untouched. It holds no text.
DECISIONS = pl.Schema(
    {
        "id": pl.String(),
        "action": pl.String(),  # dropped, merged or changed
        "reason": pl.String(),
        "into": pl.String(),  # the survivor of a merge
        "by": pl.String(),  # who or what changed a label
        "old_label": pl.Float64(),
        "new_label": pl.Float64(),
        "file": pl.String(),  # with `line`, names a row too broken to have an id
        "line": pl.Int64(),
    }
)


def to_frame(rows: Iterable[Mapping[str, Any]], schema: pl.Schema = SCHEMA) -> pl.DataFrame:
    return pl.DataFrame(list(rows), schema=schema)


def conform(frame: pl.DataFrame, schema: pl.Schema = SCHEMA) -> pl.DataFrame:
    """Cast a frame to a schema, with nulls for the columns that it lacks."""
    return (
        upgraded(frame)
        .with_columns(
            (pl.col(name) if name in frame.columns else pl.lit(None)).cast(dtype).alias(name)
            for name, dtype in schema.items()
        )
        .select(schema.names())
    )


def upgraded(rows: pl.DataFrame) -> pl.DataFrame:
    """Give rows that were stored before format 3 the fields that were added, as nulls."""
    old = [name for name in CONVERSATION if rows.schema.get(name, _MESSAGES) != _MESSAGES]
    if not old:
        return rows
    rows = rows.cast(dict.fromkeys(old, _MESSAGES), strict=False)
    added = {name: pl.lit(None, SCHEMA[name]) for name in ("kept", "identifiers")}
    if set(SCHEMA) - set(rows.columns) != set(added):
        return rows
    others = [name for name in rows.columns if name not in SCHEMA]
    return rows.with_columns(**added).select(*SCHEMA, *others)


def version_of(rows: pl.DataFrame) -> str:
    """Return the content hash of these rows, which does not depend on their order."""
    return version_from([row_hashes(rows)])


def opening_prompt() -> pl.Expr:
    """Select the first user message, without case, spacing or punctuation. Splits follow it."""
    turn = pl.element().struct
    user_content = turn.field("content").filter(turn.field("role") == "user")
    first = pl.concat_list("prompt", "a").list.eval(user_content).list.first()
    folded = first.fill_null("").str.normalize("NFKC").str.to_lowercase()
    return folded.str.replace_all(r"[^\p{L}\p{N}\p{M}]+", " ").str.strip_chars().alias("opening")


def exchange(*turns: str, system: str | None = None) -> list[Message]:
    """Build a conversation from texts that alternate between the user and the assistant."""
    roles = cycle(["user", "assistant"])
    messages = [Message(role=next(roles), content=text) for text in turns]
    return [Message(role="system", content=system), *messages] if system else messages


def question_text(prompt: Sequence[Message]) -> str:
    return next((m["content"] for m in reversed(prompt) if m["role"] == "user"), "")


def prompt_text(prompt: Sequence[Message]) -> str:
    return "\n".join(message["content"] for message in prompt)


def transcript(messages: Sequence[Message]) -> str:
    """Write a conversation out for a judge to read. A lone message needs no role."""
    texts = [m["content"] + (m.get("tool_calls") or "") for m in messages]
    turns = (f"{m['role']}: {text}" for m, text in zip(messages, texts, strict=True))
    return texts[0] if len(texts) == 1 else "\n".join(turns)


def reply_text(reply: Sequence[Message]) -> str:
    texts = (m["content"] + (m.get("tool_calls") or "") for m in reply if m["role"] == "assistant")
    return "\n".join(texts)
