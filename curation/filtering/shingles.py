"""Tokenize many texts at once and hash their phrases, in numpy.

A token is a run of letters and digits, an operator, or one character of a script that is written
without spaces. Case, spacing and punctuation do not count. Numbers do.
"""

import unicodedata
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]
Offsets = NDArray[np.intp]

_SPACE, _LETTER, _ALONE = 0, 1, 2
# Thai, Lao, Myanmar, Khmer, kana, and the blocks of Han characters.
_UNSPACED = [
    (0xE00, 0xEFF), (0x1000, 0x109F), (0x1780, 0x17FF), (0x3040, 0x30FF), (0x3400, 0x9FFF),
    (0xF900, 0xFAFF), (0x20000, 0x323AF),
]  # fmt: skip
_BASE = 0x9E3779B97F4A7C15  # odd, so it has an inverse modulo 2**64
_CHUNK_CHARS = 2**18  # small enough to stay in the processor's cache
_MARK = "\0"  # opens each text, so that even an empty one has a token


@dataclass(frozen=True)
class Ragged:
    """A sequence of hashes per text, stored end to end."""

    values: Hashes
    offsets: Offsets  # [texts + 1]

    def __getitem__(self, text: int) -> Hashes:
        return self.values[self.offsets[text] : self.offsets[text + 1]]

    @property
    def owners(self) -> Offsets:
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))


def mix(values: Hashes) -> Hashes:
    values = (values ^ (values >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return values ^ (values >> np.uint64(32))


def tokenize(texts: pl.Series) -> tuple[Ragged, Hashes]:
    """Return each text's token hashes, after an opening mark, and one hash of its numbers."""
    if texts.is_empty():
        return Ragged(np.empty(0, np.uint64), np.zeros(1, np.intp)), np.empty(0, np.uint64)
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        chunks = list(pool.map(_tokenize, _chunks(texts.fill_null(""))))
    tokens, counts, numbers = map(np.concatenate, zip(*chunks, strict=True))
    return Ragged(tokens, np.concatenate([[0], np.cumsum(counts)])), numbers


def bigrams(tokens: Ragged) -> Ragged:
    """Hash each token with the next. The last one pairs with a mark, so no text is too short."""
    following = np.roll(tokens.values, -1)  # after a text's last token comes the next one's mark
    return Ragged(tokens.values * np.uint64(_BASE) + following, tokens.offsets)


def ngrams(tokens: Ragged, n: int) -> tuple[Hashes, Offsets]:
    """Return each n-gram's hash and its text's index. A shorter text gives one hash in all."""
    owners, sizes = tokens.owners, np.diff(tokens.offsets) - 1
    position = np.arange(len(owners)) - tokens.offsets[owners]
    left = sizes[owners] - position + 1  # tokens from here to the end of the text
    hashes = np.zeros_like(tokens.values)
    for step in range(n):
        hashes = hashes * np.uint64(_BASE) + np.roll(tokens.values, -step) * (left > step)
    keep = (position > 0) & ((left >= n) | (position == 1))
    return hashes[keep], owners[keep]


def _chunks(texts: pl.Series) -> Iterator[pl.Series]:
    ends = (texts.str.len_chars().cast(pl.Int64) + 1).cum_sum().to_numpy()
    cuts = [0, *(np.flatnonzero(np.diff(ends // _CHUNK_CHARS)) + 1), len(texts)]
    yield from (texts[a:b] for a, b in pairwise(cuts) if b > a)


def _tokenize(texts: pl.Series) -> tuple[Hashes, Offsets, Hashes]:
    plain = (unicodedata.normalize("NFKC", text).replace(_MARK, " ") for text in texts.to_list())
    codes = np.frombuffer((_MARK + _MARK.join(plain)).lower().encode("utf-32-le"), np.uint32)
    kinds = _kinds().take(codes)
    letter = kinds == _LETTER
    opens = kinds != _SPACE
    opens[1:] &= ~(letter[1:] & letter[:-1])
    starts = np.flatnonzero(opens)
    # A token's hash is the sum of code * BASE**position, divided by BASE**start.
    powers, inverses = _powers(max(len(codes) - 1, 2 * _CHUNK_CHARS).bit_length())
    weighted = (codes * (kinds != _SPACE)) * powers[: len(codes)]
    tokens = mix(np.add.reduceat(weighted, starts) * inverses[starts] + np.uint64(1))
    leading = codes[starts]
    marks = np.flatnonzero(leading == 0)
    numbers = np.add.reduceat(tokens * ((leading >= ord("0")) & (leading <= ord("9"))), marks)
    return tokens, np.diff(marks, append=len(tokens)), numbers


@cache
def _powers(bits: int) -> tuple[Hashes, Hashes]:
    powers = np.cumprod(np.full(2**bits, _BASE, np.uint64))
    inverses = np.cumprod(np.full(2**bits, pow(_BASE, -1, 2**64), np.uint64))
    return powers.view(np.uint64), inverses.view(np.uint64)


@cache
def _kinds() -> NDArray[np.uint8]:
    by_category = {"L": _LETTER, "N": _LETTER, "M": _LETTER, "S": _ALONE}
    kinds = np.zeros(0x110000, np.uint8)
    categories = (unicodedata.category(chr(code))[0] for code in range(0x20000))
    kinds[:0x20000] = [by_category.get(category, _SPACE) for category in categories]
    for first, last in _UNSPACED:
        kinds[first : last + 1] = _ALONE
    kinds[[ord(_MARK), *b"*/%"]] = _ALONE
    return kinds
