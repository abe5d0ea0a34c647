"""Flatten records into plain text, for the dbt rules and for comparing rows."""

from collections.abc import Collection

import polars as pl

from headwater.curation.filtering.language import detect_languages
from headwater.records.schema import opening_prompt

_COPIED_COLUMNS = (
    "source", "kind", "label", "time", "segment", "model_a", "model_b", "copy_key", "deleted",
    "a", "b",
)  # fmt: skip


def _text_of(messages: pl.Expr, wanted: pl.Expr) -> pl.Expr:
    turn = pl.element().struct
    text = turn.field("content") + turn.field("tool_calls").fill_null("")
    return messages.list.eval(text.filter(wanted)).list.join("\n")


def plain_texts(rows: pl.DataFrame) -> pl.DataFrame:
    """Return each row's texts. `chosen` is the preferred or only side, `rejected` the other."""
    role = pl.element().struct.field("role")
    swap = (pl.col("kind") == "pair") & (pl.col("label") < 0.5)
    a, b = (_text_of(pl.col(side), role == "assistant") for side in "ab")

    def joined(*parts: pl.Expr) -> pl.Expr:
        present = (part.replace("", None) for part in parts)
        return pl.concat_str(present, separator="\n", ignore_nulls=True)

    # What the user or a tool says inside a side is context, as the prompt is.
    later = (_text_of(pl.col(side), role.is_in(["user", "tool"])) for side in "ab")
    return rows.select(
        "id",
        system=joined(*(_text_of(pl.col(part), role == "system") for part in ("prompt", "a"))),
        prompt=joined(_text_of(pl.col("prompt"), role != "system"), *later),
        chosen=pl.when(swap).then(b).otherwise(a),
        rejected=pl.when(swap).then(a).otherwise(b),
    )


def dbt_input(
    languages: bool, kept: Collection[str], rows: pl.DataFrame
) -> dict[str, pl.DataFrame]:
    """Build the table that dbt's `stg_feedback` selects from. `kept` names that struct's fields."""
    texts = plain_texts(rows).hstack(rows.select(*_COPIED_COLUMNS, opening_prompt()))
    language: pl.Expr | pl.Series = pl.lit(None, pl.String)
    if languages:
        language = detect_languages(texts["prompt"] + "\n" + texts["chosen"])
    fields = pl.Struct(dict.fromkeys(sorted(kept) or ["none"], pl.String))  # Parquet needs one
    struct = rows["kept"].fill_null("{}").str.json_decode(fields)
    return {"texts": texts.with_columns(language=language, kept=struct)}
