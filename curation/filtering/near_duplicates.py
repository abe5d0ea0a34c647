"""Find rows that nearly copy one another, and test prompts that nearly copy a training prompt."""

from functools import lru_cache

import numpy as np
import polars as pl

from headwater.curation.filtering.minhash import band_keys, candidates, copies, jaccard
from headwater.curation.filtering.shingles import Hashes, Ragged, bigrams, mix, tokenize
from headwater.curation.filtering.texts import plain_texts
from headwater.records.schema import opening_prompt

_PARTS = ("prompt", "chosen", "rejected")
_PART_SLACK = 0.15  # one edit takes more from a short part than from the whole row


def find_near_duplicates(rows: pl.DataFrame, similarity: float) -> pl.DataFrame:
    """Return the `id` of each near-copy, and the row that it is merged `into`.

    Both must have the same people, label and numbers. Then they must be alike as a whole, and in
    the system prompt, the prompt and each reply separately. The oldest survives.
    """
    texts = plain_texts(rows)
    parts, _, keys = row_keys(rows, texts)
    suspects = candidates(keys.T)
    texts = texts.with_columns(rows["time"], rows["source"]).with_row_index()
    oldest_first = texts[suspects].sort("time", *_PARTS, "system", "source", "id", nulls_last=True)
    systems = texts["system"]

    @lru_cache(64)
    def phrases(row: int) -> list[set[int]]:
        return [set(part[row].tolist()) for part in parts]

    @lru_cache(4096)
    def systems_alike(one: str, other: str) -> bool:
        both = bigrams(tokenize(pl.Series([one, other]))[0])
        return jaccard(set(both[0].tolist()), set(both[1].tolist())) >= similarity

    def is_copy(row: int, other: int) -> bool:
        left, right = phrases(row), phrases(other)
        shared = [len(x & y) for x, y in zip(left, right, strict=True)]
        sizes = [len(x) + len(y) - both for x, y, both in zip(left, right, shared, strict=True)]
        alike = [both / size for both, size in zip(shared, sizes, strict=True)]
        return (
            sum(shared) >= similarity * sum(sizes)
            and min(alike) >= similarity - _PART_SLACK
            # Where two replies are themselves alike, the opposite label is not a copy.
            and alike[1] + alike[2] > jaccard(left[1], right[2]) + jaccard(left[2], right[1])
            and (systems[row] == systems[other] or systems_alike(systems[row], systems[other]))
        )

    pairs = list(copies(keys, oldest_first["index"], is_copy))
    merged, survivors = np.array(pairs, np.intp).reshape(-1, 2).T
    return pl.DataFrame({"id": rows["id"].gather(merged), "into": rows["id"].gather(survivors)})


def find_leaks(rows: pl.DataFrame, similarity: float) -> pl.Series:
    """Return the ids of test rows whose opening prompt is, or nearly is, a training row's."""
    rows = rows.select("id", "split", opening_prompt())
    prompts = rows.select("split", "opening").unique().sort("split", "opening", descending=True)
    shingles, _, keys = opening_keys(prompts["opening"])
    in_train = (prompts["split"] == "train").to_numpy()

    def is_copy(row: int, other: int) -> bool:
        if in_train[row]:
            return False
        return jaccard(set(shingles[row].tolist()), set(shingles[other].tolist())) >= similarity

    pairs = copies(keys, candidates(keys.T).tolist(), is_copy, lambda row: in_train[row])
    leaked = prompts[np.array([copy for copy, _ in pairs], np.intp)]
    return rows.join(leaked, on=["split", "opening"], how="semi")["id"]


def row_keys(rows: pl.DataFrame, texts: pl.DataFrame) -> tuple[list[Ragged], Hashes, Hashes]:
    """Return each part's phrases, each row's group and its band keys. Copies share a group."""
    tokenized = [tokenize(texts[part]) for part in _PARTS]
    parts, groups = [bigrams(tokens) for tokens, _ in tokenized], _hash_people_and_label(rows)
    for _, numbers in tokenized:
        groups = mix(groups) + numbers
    return parts, groups, band_keys(parts, groups)


def opening_keys(openings: pl.Series) -> tuple[Ragged, Hashes, Hashes]:
    tokens, numbers = tokenize(openings)
    shingles = bigrams(tokens)
    return shingles, numbers, band_keys([shingles], numbers)


def _hash_people_and_label(rows: pl.DataFrame) -> Hashes:
    """Hash each row's people and label. A vote that differs in either is never a duplicate."""
    label = pl.col("label")
    outcome = pl.when(pl.col("kind") == "pair").then((label - 0.5).abs()).otherwise(label)
    people = pl.col("people").list.eval(pl.element().struct.field("pseudonym")).list.join(" ")
    spelt = outcome.cast(pl.String).str.replace("-", "minus")
    described = pl.concat_str("kind", spelt, people, separator=" ", ignore_nulls=True)
    tokens, _ = tokenize(rows.select(described).to_series())
    return np.add.reduceat(mix(bigrams(tokens).values), tokens.offsets[:-1])
