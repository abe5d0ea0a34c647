"""Rows that are near-copies of one another, and test prompts that are near-copies of train's."""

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
    """The `id` of each near-copy, and the row that it goes `into`.

    Both must have the same people, verdict and numbers. Then they must be alike as a whole, and in
    the system prompt, the prompt and each reply separately. The oldest survives.
    """
    texts = plain_texts(rows)
    parts, _, keys = row_keys(rows, texts)
    suspects = candidates(keys.T)
    texts = texts.with_columns(rows["time"], rows["source"]).with_row_index()
    order = texts[suspects].sort("time", *_PARTS, "system", "source", "id", nulls_last=True)[
        "index"
    ]
    systems = texts["system"]

    @lru_cache(64)
    def phrases(row: int) -> list[set[int]]:
        return [set(part[row].tolist()) for part in parts]

    @lru_cache(4096)
    def systems_alike(one: str, other: str) -> bool:
        both = bigrams(tokenize(pl.Series([one, other]))[0])
        return jaccard(set(both[0].tolist()), set(both[1].tolist())) >= similarity

    def is_copy(row: int, other: int) -> bool:
        mine, theirs = phrases(row), phrases(other)
        shared = [len(x & y) for x, y in zip(mine, theirs, strict=True)]
        sizes = [len(x) + len(y) - both for x, y, both in zip(mine, theirs, shared, strict=True)]
        alike = [both / size for both, size in zip(shared, sizes, strict=True)]
        return (
            sum(shared) >= similarity * sum(sizes)
            and min(alike) >= similarity - _PART_SLACK
            # Where two replies are themselves alike, the opposite label is not a copy.
            and alike[1] + alike[2] > jaccard(mine[1], theirs[2]) + jaccard(mine[2], theirs[1])
            and (systems[row] == systems[other] or systems_alike(systems[row], systems[other]))
        )

    found = np.array(list(copies(keys, order, is_copy)), np.intp).reshape(-1, 2)
    return pl.DataFrame(
        {"id": rows["id"].gather(found[:, 0]), "into": rows["id"].gather(found[:, 1])}
    )


def find_leaks(rows: pl.DataFrame, similarity: float) -> pl.Series:
    """The ids of test rows whose opening prompt is, or nearly is, a training row's."""
    rows = rows.select("id", "split", opening_prompt())
    prompts = rows.select("split", "opening").unique().sort("split", "opening", descending=True)
    shingles, _, keys = opening_keys(prompts["opening"])
    in_train = (prompts["split"] == "train").to_numpy()

    def is_copy(row: int, other: int) -> bool:
        return (
            not in_train[row]
            and jaccard(set(shingles[row].tolist()), set(shingles[other].tolist())) >= similarity
        )

    found = [
        row
        for row, _ in copies(keys, candidates(keys.T).tolist(), is_copy, lambda row: in_train[row])
    ]
    return rows.join(prompts[np.array(found, np.intp)], on=["split", "opening"], how="semi")["id"]


def row_keys(rows: pl.DataFrame, texts: pl.DataFrame) -> tuple[list[Ragged], Hashes, Hashes]:
    """Each part's phrases, each row's group, and its keys. A copy shares the group and a key."""
    tokenized = [tokenize(texts[part]) for part in _PARTS]
    parts, groups = [bigrams(tokens) for tokens, _ in tokenized], _voters_and_verdict(rows)
    for _, numbers in tokenized:
        groups = mix(groups) + numbers
    return parts, groups, band_keys(parts, groups)


def opening_keys(openings: pl.Series) -> tuple[Ragged, Hashes, Hashes]:
    tokens, numbers = tokenize(openings)
    return (shingles := bigrams(tokens)), numbers, band_keys([shingles], numbers)


def _voters_and_verdict(rows: pl.DataFrame) -> Hashes:
    """Another person's vote, or another verdict, is never a duplicate."""
    label = pl.col("label")
    verdict = pl.when(pl.col("kind") == "pair").then((label - 0.5).abs()).otherwise(label)
    people = pl.col("people").list.eval(pl.element().struct.field("pseudonym")).list.join(" ")
    described = pl.concat_str(
        "kind",
        verdict.cast(pl.String).str.replace("-", "minus"),
        people,
        separator=" ",
        ignore_nulls=True,
    )
    tokens, _ = tokenize(rows.select(described).to_series())
    return np.add.reduceat(mix(bigrams(tokens).values), tokens.offsets[:-1])
