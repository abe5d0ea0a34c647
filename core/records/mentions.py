"""Find a phrase in rows from its keyed hash alone, so that the phrase is never stored.

A mention is a run of whole words, whatever their case and accents and whatever lies between them.
"""

import re
from collections import defaultdict
from collections.abc import Collection

import polars as pl

from headwater.errors import InputError
from headwater.hashing import Key
from headwater.records.schema import CONVERSATION, upgraded

MAX_WORDS = 64

# Scripts that are written without spaces give a word per character.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = rf"[{_UNSPACED}]|[\p{{L}}\p{{M}}--[{_UNSPACED}]]+|\p{{N}}+"
_MAY_FOLD = r"[\p{L}\p{M}\p{N}\p{So}\p{Cf}--\p{ASCII}]"
_ESCAPES = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrt])")
_BATCH_SIZE = 20_000  # texts


def mention_key(phrase: str, key: Key) -> str:
    """Encode a phrase as its word count, a hint at its first word, and its keyed hash."""
    return _encode(_words_of(phrase), key)


def find_mentions(
    rows: pl.DataFrame, keys: Collection[str], key: Key, phrase: str | None = None
) -> pl.Series:
    """Return whether each row holds one of the mentions. Passing the `phrase` speeds it up."""
    matches: set[int] = set()
    if keys:
        texts = _texts(rows)
        if phrase:
            texts = _candidates(texts, _words_of(phrase))
        for batch in texts.iter_slices(_BATCH_SIZE):
            matches.update(_search(batch, set(keys), key))
    return pl.int_range(rows.height, eager=True).is_in(list(matches))


def _candidates(texts: pl.DataFrame, words: list[str]) -> pl.DataFrame:
    """Keep the texts that hold the three longest words, or that Unicode folding might change."""
    text = pl.col("text")
    is_ascii = text.str.len_bytes() == text.str.len_chars()
    plain, others = texts.filter(is_ascii), texts.filter(~is_ascii)
    may_fold = others.select(text.str.contains(_MAY_FOLD)).to_series()
    plain = pl.concat([plain, others.filter(~may_fold)])
    for word in sorted(words, key=len)[:-4:-1]:
        plain = plain.filter(text.str.contains_any([word], ascii_case_insensitive=True))
    return pl.concat([plain, others.filter(may_fold)])


def _search(texts: pl.DataFrame, keys: set[str], key: Key) -> list[int]:
    """Return the `row` of each text that holds one of the mentions."""
    lengths_by_hint = defaultdict(set)
    for count, hint, _ in (mention.split(":") for mention in keys):
        lengths_by_hint[hint].add(int(count))
    words = texts.with_row_index("text_id").select("row", "text_id", word=_words(pl.col("text")))
    words = words.explode("word").drop_nulls()
    first_words = defaultdict(list)  # by the length of a mention that each may begin
    for word in words["word"].unique():
        for length in lengths_by_hint.get(_hint(word, key), ()):
            first_words[length].append(word)
    matches = []
    for length, candidates in first_words.items():
        for start in words["word"].is_in(candidates).arg_true():
            run = words.slice(start, length)
            if _encode(run["word"].to_list(), key) in keys and run["text_id"].n_unique() == 1:
                matches.append(run["row"][0])
    return matches


def _texts(rows: pl.DataFrame) -> pl.DataFrame:
    """List every `text` that the rows hold, each with its `row` number."""
    rows = upgraded(rows).with_row_index("row")
    turns = [rows.select("row", turn=side).explode("turn").unnest("turn") for side in CONVERSATION]
    fields = ("content", "reasoning_content", "tool_call_id")
    plain = [side_turns.select("row", text=name) for side_turns in turns for name in fields]
    plain += [rows.select("row", text=name) for name in ("segment", "model_a", "model_b")]
    encoded = [side_turns.select("row", text="tool_calls") for side_turns in turns]
    encoded += [rows.select("row", text=name) for name in ("tools", "kept") if name in rows.columns]
    as_json = pl.concat(encoded).drop_nulls()
    decoded = pl.Series("text", map(_unescape, as_json["text"]), pl.String)
    return pl.concat([*plain, as_json.with_columns(decoded)]).drop_nulls()


def _unescape(text: str) -> str:
    decoded = _ESCAPES.sub(lambda match: chr(int(match[1], 16)) if match[1] else " ", text)
    return decoded.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _words(text: pl.Expr) -> pl.Expr:
    bare = text.str.normalize("NFKD").str.replace_all(r"[\u0300-\u036f\p{Cf}]", "")
    return bare.str.to_uppercase().str.to_lowercase().str.extract_all(_WORD)


def _words_of(phrase: str) -> list[str]:
    words = pl.select(_words(pl.lit(phrase))).item().to_list()
    if not 0 < len(words) <= MAX_WORDS:
        raise InputError(f"A mention is 1 to {MAX_WORDS} words, such as a name or an address.")
    return list(words)


def _encode(words: list[str], key: Key) -> str:
    return f"{len(words)}:{_hint(words[0], key)}:{key.hash('mention', words)}"


def _hint(word: str, key: Key) -> str:
    """Hash a word to 16 bits: enough to narrow a search, too few to confirm a guess."""
    return key.hash("first word", word)[:4]
