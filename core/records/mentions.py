"""Find a phrase in rows from its keyed hash alone, so that the phrase is never stored.

A mention is a run of whole words, whatever their case and accents and whatever lies between them.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

import polars as pl

from headwater.errors import InputError
from headwater.hashing import Key
from headwater.records.schema import CONVERSATION, upgraded

MAX_WORDS = 64

# Scripts that are written without spaces give a word per character.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = rf"[{_UNSPACED}]|[\p{{L}}\p{{M}}--[{_UNSPACED}]]+|\p{{N}}+"
_MAY_FOLD = r"[\p{L}\p{M}\p{N}\p{So}\p{Cf}--\p{ASCII}]"
_ESCAPES = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrt])?")  # it never fails, so never backtracks
_BATCH_SIZE = 20_000  # texts


def mention_key(phrase: str, key: Key) -> str:
    """Encode a phrase as its word count, a hint at its first word, and its keyed hash."""
    return _encode(_words_of(phrase), key)


def find_mentions(rows: pl.DataFrame, keys: Collection[str], key: Key) -> pl.Series:
    """Return whether each row holds one of the mentions."""
    found = rows_by_mention(rows, keys, key).values()
    return pl.int_range(rows.height, eager=True).is_in([row for of_one in found for row in of_one])


def rows_by_mention(
    rows: pl.DataFrame, keys: Collection[str], key: Key, phrases: Collection[str] = ()
) -> dict[str, list[int]]:
    """List the rows that hold each mention, in one scan. Knowing all the `phrases` speeds it up."""
    found: dict[str, list[int]] = defaultdict(list)
    if keys:
        texts = _candidates(_texts(rows), phrases) if phrases else _texts(rows)
        for batch in texts.iter_slices(_BATCH_SIZE):
            for mention, row in _search(batch, set(keys), key):
                found[mention].append(row)
    return found


def _candidates(texts: pl.DataFrame, phrases: Collection[str]) -> pl.DataFrame:
    """Keep the texts that hold a phrase's longest words, or that Unicode folding might change."""
    text = pl.col("text")
    is_ascii = text.str.len_bytes() == text.str.len_chars()
    plain, others = texts.filter(is_ascii), texts.filter(~is_ascii)
    may_fold = others.select(text.str.contains(_MAY_FOLD)).to_series()
    plain = pl.concat([plain, others.filter(~may_fold)])
    longest = (sorted(_words_of(phrase), key=len)[:-4:-1] for phrase in phrases)
    for words in zip(*longest, strict=False):
        plain = plain.filter(text.str.contains_any(list(words), ascii_case_insensitive=True))
    return pl.concat([plain, others.filter(may_fold)])


def _search(texts: pl.DataFrame, keys: set[str], key: Key) -> Iterator[tuple[str, int]]:
    """Yield each mention that a text holds, with that text's `row`."""
    lengths_by_hint = defaultdict(set)
    for count, hint, _ in (mention.split(":") for mention in keys):
        lengths_by_hint[hint].add(int(count))
    words = texts.with_row_index("text_id").select("row", "text_id", word=_words(pl.col("text")))
    words = words.explode("word").drop_nulls()
    first_words = defaultdict(list)  # by the length of a mention that each may begin
    for word in words["word"].unique():
        for length in lengths_by_hint.get(_hint(word, key), ()):
            first_words[length].append(word)
    for length, candidates in first_words.items():
        for start in words["word"].is_in(candidates).arg_true():
            run = words.slice(start, length)
            mention = _encode(run["word"].to_list(), key)
            if mention in keys and run["text_id"].n_unique() == 1:
                yield mention, run["row"][0]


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
