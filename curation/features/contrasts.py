"""Pairs as a study of labels sees them: each comparison once, with every vote on it."""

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
    """Its sides are in the order of their content, which says nothing of which won."""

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
    """The same for every vote on one comparison, or on one reply."""
    if row["kind"] not in ("pair", "rating"):
        return str(row["id"])
    return digest(
        [row["kind"], row["prompt"], sorted([row["a"], row["b"]], key=canonical), row["tools"]]
    )


def is_in_order(row: Row) -> bool:
    """Whether the row's side `a` is its comparison's first."""
    return digest([row["prompt"], row["a"]]) <= digest([row["prompt"], row["b"]])


def annotator_of(row: Row) -> str | None:
    return min((p["pseudonym"] for p in row["people"] if p["role"] == "annotator"), default=None)


def contrasts_of(rows: pl.DataFrame) -> dict[str, Contrast]:
    """By `comparison_key`, in an order that depends on their content alone."""
    found: dict[str, Contrast] = {}
    for row in rows.filter(kind="pair").with_columns(opening_prompt()).iter_rows(named=True):
        in_order = is_in_order(row)
        first, second = (reply_text(row[side]) for side in ("ab" if in_order else "ba"))
        new = Contrast(row["opening"], question_text(row["prompt"]), first, second, row["split"])
        label = row["label"] if in_order else 1 - row["label"]
        found.setdefault(comparison_key(row), new).votes.append(
            Vote(row["id"], label, annotator_of(row))
        )
    for contrast in found.values():
        contrast.votes.sort(key=lambda vote: (vote.label, vote.id))
    return dict(sorted(found.items()))


@dataclass(frozen=True)
class Ballots:
    """The votes that were not ties, as arrays."""

    pairs: Clusters  # each one's place among the contrasts
    signs: Floats  # 1 if the first side won, and otherwise -1
    clusters: Clusters
    annotators: list[str | None]

    @classmethod
    def of(cls, contrasts: Mapping[int, Contrast]) -> "Ballots":
        cast = [(at, v) for at, own in contrasts.items() for v in own.votes if v.label != 0.5]
        return cls(
            np.array([at for at, _ in cast], np.int64),
            np.array([1.0 if vote.label > 0.5 else -1.0 for _, vote in cast]),
            np.unique([contrasts[at].opening for at, _ in cast], return_inverse=True)[1],
            [vote.annotator for _, vote in cast],
        )

    def oriented(self, differences: Floats) -> Floats:
        """[votes, columns], each the winner's value less the loser's."""
        return differences[self.pairs] * self.signs[:, None]
