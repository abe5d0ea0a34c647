"""Describe rows by the traits whose shares are compared from one week to the next."""

import polars as pl

from headwater.curation.filtering.language import detect_languages
from headwater.curation.filtering.texts import plain_texts
from headwater.records.schema import PLACEHOLDER

_WORD = r"\p{Han}{2}|[\p{L}--\p{Han}]{4,20}"


def traits_of(rows: pl.DataFrame) -> pl.DataFrame:
    """List each row's `id` with a `value` for each `measure` that applies to it.

    A row has many topics, which are the words of its prompt. A value of null counts towards none.
    The usual length is the median of the rows for which `is_new` is false.
    """
    texts = plain_texts(rows).select("prompt", "chosen", "rejected")
    facts = texts.with_columns(
        *rows.select("id", "kind", "label", "is_new"), detect_languages(texts["prompt"])
    )
    is_pair, label = pl.col("kind") == "pair", pl.col("label")
    prompt, chosen, rejected = (pl.col(name).str.len_chars() for name in texts.columns)
    words = pl.col("prompt").str.replace_all(PLACEHOLDER.pattern, " ").str.to_lowercase()

    def measure(name: str, applies: pl.Expr, value: pl.Expr) -> pl.DataFrame:
        return facts.filter(applies).select("id", measure=pl.lit(name), value=value)

    def flag(condition: pl.Expr, name: str) -> pl.Expr:
        return pl.when(condition).then(pl.lit(name))

    def length(characters: pl.Expr, of: str) -> pl.Expr:
        usual = characters.filter(~pl.col("is_new")).median()
        longer = flag(characters > 2 * usual, f"{of} of over twice the usual length")
        return longer.fill_null(
            flag(2 * characters < usual, f"{of} of under half the usual length")
        )

    is_decided, always = is_pair & (label != 0.5), pl.lit(value=True)
    measures = [
        measure("ratings", ~is_pair & label.is_not_null(), flag(label >= 0.5, "rated well")),
        measure("order", is_decided, flag(label > 0.5, "the first reply wins")),
        measure("preferences", is_decided, flag(chosen > rejected, "the longer reply wins")),
        measure("length", always, length(prompt, "prompts")),
        measure("length", always, length(chosen, "replies")),
        measure("language", pl.col("language").is_not_null(), pl.col("language")),
        measure("topics", always, words.str.extract_all(_WORD).list.unique()).explode("value"),
    ]
    return pl.concat(measures)
