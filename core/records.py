"""The one record schema, shared by every data stage.

kind      prompt       a             b             label
pair      shared turns one side      the other     1: a is better, 0: b is, 0.5: a tie
rating    shared turns the reply     empty         0 (bad) to 1 (good)
chat      empty        every turn    empty         any overall rating; a turn may have its own
episode   the task     every step    empty         the final reward
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NotRequired, TypedDict

import polars as pl

from headwater.hashing import digest_unordered

Row = dict[str, Any]
KINDS = ("pair", "rating", "chat", "episode")
CONVERSATION = ("prompt", "a", "b")


class Message(TypedDict):
    role: str
    content: str
    tool_calls: NotRequired[str | None]  # JSON
    score: NotRequired[float | None]


MESSAGES = pl.List(
    pl.Struct(
        {"role": pl.String, "content": pl.String, "tool_calls": pl.String, "score": pl.Float64}
    )
)

SCHEMA = pl.Schema(
    {
        "id": pl.String(),
        "source": pl.String(),
        "kind": pl.String(),
        "prompt": MESSAGES,
        "a": MESSAGES,
        "b": MESSAGES,
        "label": pl.Float64(),
        "tools": pl.String(),  # JSON
        "people": pl.List(pl.Struct({"role": pl.String, "pseudonym": pl.String})),
        # The `bucket` of the conversation's first author, which decides its shard.
        "owner": pl.Int16(),
        "model_a": pl.String(),
        "model_b": pl.String(),
        "segment": pl.String(),
        "time": pl.Datetime("us"),  # UTC
        "terms": pl.Struct(
            {
                "licence": pl.String,
                "legal_basis": pl.String,
                "purpose": pl.String,
                "retention_days": pl.Int64,
            }
        ),
        "deleted": pl.Boolean(),  # the source marks part of it as deleted
        # Shared by exact copies: the same people saying the same thing, in either order of sides.
        "copy_key": pl.String(),
        # Set by `filtered`.
        "split": pl.String(),
        # Set by `relabelled`: each row that voted on this one, with its label as seen from here.
        "votes": pl.List(pl.Struct({"id": pl.String, "label": pl.Float64})),
        "original_label": pl.Float64(),
        # Also set there, where something other than a plain vote settled the label.
        "label_reason": pl.String(),
        "decided_by": pl.String(),
    }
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
    """Put a frame in a schema, with nulls for the columns that it lacks."""
    return frame.with_columns(
        (pl.col(name) if name in frame.columns else pl.lit(None)).cast(dtype).alias(name)
        for name, dtype in schema.items()
    ).select(schema.names())


def version_of(rows: pl.DataFrame) -> str:
    return digest_unordered(rows.iter_rows(named=True))


def opening_prompt() -> pl.Expr:
    """The first user message, without case, spacing or punctuation. The split follows it."""
    turn = pl.element().struct
    first = (
        pl.concat_list("prompt", "a")
        .list.eval(turn.field("content").filter(turn.field("role") == "user"))
        .list.first()
    )
    folded = first.fill_null("").str.normalize("NFKC").str.to_lowercase()
    return folded.str.replace_all(r"[^\p{L}\p{N}\p{M}]+", " ").str.strip_chars().alias("opening")


def as_chat(messages: Iterable[Message]) -> list[dict[str, Any]]:
    """Messages as chat templates and endpoints take them."""
    return [
        {"role": m["role"], "content": m["content"]}
        | ({"tool_calls": json.loads(calls)} if (calls := m.get("tool_calls")) else {})
        for m in messages
    ]


def question_text(prompt: Sequence[Message]) -> str:
    return next((m["content"] for m in reversed(prompt) if m["role"] == "user"), "")


def reply_text(side: Sequence[Message]) -> str:
    said = (m["content"] + (m.get("tool_calls") or "") for m in side if m["role"] == "assistant")
    return "\n".join(said)
