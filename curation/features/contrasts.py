"""Group preference pairs into comparisons: each distinct pair once, with every vote on it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from headwater.hashing import canonical, digest
from headwater.records.schema import Row, opening_prompt, question_text, reply_text
from headwater.stats.intervals import Clusters, Floats


@dataclass(frozen=True)
class Vote:
    id: str
    label: float  # 1 if the first side won
    annotator: str | None


@dataclass
class Contrast:
    """Two replies to a prompt, and their votes. The replies' order does not reveal the winner."""

    opening: str
    question: str
    first: str
    second: str
    split: str
    votes: list[Vote] = field(default_factory=list)

    @property
    def ids(self) -> list[str]:
        return [vote.id for vote in self.votes]


def comparison_key(row: Row) -> str:
    """Return a key that all votes on one pair of replies, or on one rated reply, share."""
    if row["kind"] not in ("pair", "rating"):
        return str(row["id"])
    return digest(
        [row["kind"], row["prompt"], sorted([row["a"], row["b"]], key=canonical), row["tools"]]
    )


def is_in_order(row: Row) -> bool:
    """Return whether the row's side `a` is the first reply of its comparison."""
    return digest([row["prompt"], row["a"]]) <= digest([row["prompt"], row["b"]])


def annotator_of(row: Row) -> str | None:
    return min((p["pseudonym"] for p in row["people"] if p["role"] == "annotator"), default=None)


def contrasts_of(rows: pl.DataFrame) -> dict[str, Contrast]:
    """Group pairs by `comparison_key`, in an order that depends on their content alone."""
    contrasts: dict[str, Contrast] = {}
    for row in rows.filter(kind="pair").with_columns(opening_prompt()).iter_rows(named=True):
        in_order = is_in_order(row)
        first, second = (reply_text(row[side]) for side in ("ab" if in_order else "ba"))
        new = Contrast(row["opening"], question_text(row["prompt"]), first, second, row["split"])
        label = row["label"] if in_order else 1 - row["label"]
        vote = Vote(row["id"], label, annotator_of(row))
        contrasts.setdefault(comparison_key(row), new).votes.append(vote)
    for contrast in contrasts.values():
        contrast.votes.sort(key=lambda vote: (vote.label, vote.id))
    return dict(sorted(contrasts.items()))


@dataclass(frozen=True)
class VoteArrays:
    """The votes that are not ties, as arrays with one entry per vote."""

    pairs: Clusters  # the index of the comparison that was voted on
    signs: Floats  # 1 if the first side won, and otherwise -1
    clusters: Clusters  # votes with the same opening prompt share one
    annotators: list[str | None]

    @classmethod
    def of(cls, contrasts: Mapping[int, Contrast]) -> "VoteArrays":
        votes = [(i, v) for i, pair in contrasts.items() for v in pair.votes if v.label != 0.5]
        return cls(
            np.array([index for index, _ in votes], np.int64),
            np.array([1.0 if vote.label > 0.5 else -1.0 for _, vote in votes]),
            np.unique([contrasts[index].opening for index, _ in votes], return_inverse=True)[1],
            [vote.annotator for _, vote in votes],
        )

    def oriented(self, differences: Floats) -> Floats:
        """Turn first minus second, [pairs, columns], into winner minus loser, [votes, columns]."""
        return differences[self.pairs] * self.signs[:, None]
