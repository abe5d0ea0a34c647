"""Find a phrase in rows from its keyed hash alone, so that the phrase is never stored.

A mention is a run of whole words, whatever their case and accents and whatever lies between them.
"""

import re
from collections import defaultdict
from collections.abc import Collection

import polars as pl

from headwater.errors import InputError
from headwater.hashing import Key
from headwater.records.schema import CONVERSATION

MAX_WORDS = 64

# Scripts that are written without spaces give a word per character.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = rf"[{_UNSPACED}]|[\p{{L}}\p{{M}}--[{_UNSPACED}]]+|\p{{N}}+"
_MAY_FOLD = r"[\p{L}\p{M}\p{N}\p{So}\p{Cf}--\p{ASCII}]"
_ESCAPES = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrt])")
_CHUNK = 20_000  # texts


def mention_key(phrase: str, key: Key) -> str:
    """Its length, a hint at its first word that is too short to confirm one, and its hash."""
    words = _words_of(phrase)
    return f"{len(words)}:{_hint(words[0], key)}:{key.hash('mention', words)}"


def find_mentions(
    rows: pl.DataFrame, keys: Collection[str], key: Key, phrase: str | None = None
) -> pl.Series:
    """Whether each row holds one of the mentions. It is quicker where the `phrase` is known."""
    found: set[int] = set()
    if keys:
        texts = _texts(rows)
        if phrase:
            texts = _suspects(texts, _words_of(phrase))
        for chunk in texts.iter_slices(_CHUNK):
            found.update(_search(chunk, set(keys), key))
    return pl.int_range(rows.height, eager=True).is_in(list(found))


def _suspects(texts: pl.DataFrame, words: list[str]) -> pl.DataFrame:
    """Those with the longest words as they stand, and those that folding might change."""
    text = pl.col("text")
    is_ascii = text.str.len_bytes() == text.str.len_chars()
    plain, others = texts.filter(is_ascii), texts.filter(~is_ascii)
    folding = others.select(text.str.contains(_MAY_FOLD)).to_series()
    plain = pl.concat([plain, others.filter(~folding)])
    for word in sorted(words, key=len)[:-4:-1]:
        plain = plain.filter(text.str.contains_any([word], ascii_case_insensitive=True))
    return pl.concat([plain, others.filter(folding)])


def _search(texts: pl.DataFrame, keys: set[str], key: Key) -> list[int]:
    lengths = defaultdict(set)
    for count, hint, _ in (mention.split(":") for mention in keys):
        lengths[hint].add(int(count))
    words = texts.with_row_index("place").select("row", "place", word=_words(pl.col("text")))
    words = words.explode("word").drop_nulls()
    starts = defaultdict(list)
    for word in words["word"].unique():
        for length in lengths.get(_hint(word, key), ()):
            starts[length].append(word)
    found = []
    for length, firsts in starts.items():
        for at in words["word"].is_in(firsts).arg_true():
            run = words.slice(at, length)
            said = run["word"].to_list()
            mention = f"{len(said)}:{_hint(said[0], key)}:{key.hash('mention', said)}"
            if mention in keys and run["place"].n_unique() == 1:
                found.append(run["row"][0])
    return found


def _texts(rows: pl.DataFrame) -> pl.DataFrame:
    """Every `text` that a row holds, beside the `row`'s position."""
    rows = rows.with_row_index("row")
    turns = [rows.select("row", turn=side).explode("turn").unnest("turn") for side in CONVERSATION]
    plain = [own.select("row", text="content") for own in turns]
    plain += [rows.select("row", text=name) for name in ("segment", "model_a", "model_b")]
    encoded = [own.select("row", text="tool_calls") for own in turns]
    as_json = pl.concat([*encoded, rows.select("row", text="tools")]).drop_nulls()
    decoded = pl.Series("text", map(_unescaped, as_json["text"]), pl.String)
    return pl.concat([*plain, as_json.with_columns(decoded)]).drop_nulls()


def _unescaped(text: str) -> str:
    said = _ESCAPES.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", text)
    return said.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _words(text: pl.Expr) -> pl.Expr:
    bare = text.str.normalize("NFKD").str.replace_all(r"[\u0300-\u036f\p{Cf}]", "")
    return bare.str.to_uppercase().str.to_lowercase().str.extract_all(_WORD)


def _words_of(phrase: str) -> list[str]:
    words = pl.select(_words(pl.lit(phrase))).item().to_list()
    if not 0 < len(words) <= MAX_WORDS:
        raise InputError(f"A mention is 1 to {MAX_WORDS} words, such as a name or an address.")
    return list(words)


def _hint(word: str, key: Key) -> str:
    return key.hash("first word", word)[:4]
