"""A record as plain text, for rules and comparisons."""

import polars as pl

from headwater.curation.filtering.language import detect_languages
from headwater.records.schema import opening_prompt

_AS_THEY_ARE = (
    "source",
    "kind",
    "label",
    "time",
    "segment",
    "model_a",
    "model_b",
    "copy_key",
    "deleted",
    "a",
    "b",
)


def _said(messages: pl.Expr, wanted: pl.Expr) -> pl.Expr:
    turn = pl.element().struct
    text = turn.field("content") + turn.field("tool_calls").fill_null("")
    return messages.list.eval(text.filter(wanted)).list.join("\n")


def plain_texts(rows: pl.DataFrame) -> pl.DataFrame:
    """`chosen` is the preferred or only side, and `rejected` the other side of a pair."""
    role = pl.element().struct.field("role")
    swap = (pl.col("kind") == "pair") & (pl.col("label") < 0.5)
    a, b = (_said(pl.col(side), role == "assistant") for side in "ab")

    def joined(*parts: pl.Expr) -> pl.Expr:
        return pl.concat_str(
            (part.replace("", None) for part in parts), separator="\n", ignore_nulls=True
        )

    # What the user or a tool says inside a side is context, as the prompt is.
    later = (_said(pl.col(side), role.is_in(["user", "tool"])) for side in "ab")
    return rows.select(
        "id",
        system=joined(*(_said(pl.col(part), role == "system") for part in ("prompt", "a"))),
        prompt=joined(_said(pl.col("prompt"), role != "system"), *later),
        chosen=pl.when(swap).then(b).otherwise(a),
        rejected=pl.when(swap).then(a).otherwise(b),
    )


def for_rules(languages: bool, rows: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """What dbt's `stg_feedback` selects from."""
    texts = plain_texts(rows).hstack(rows.select(*_AS_THEY_ARE, opening_prompt()))
    language = (
        detect_languages(texts["prompt"] + "\n" + texts["chosen"])
        if languages
        else pl.lit(None, pl.String)
    )
    return {"texts": texts.with_columns(language=language)}
