"""Give each comparison one label: from its votes, unless a rule or a reviewer overrides them."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from math import fsum
from typing import NamedTuple

import numpy as np
import polars as pl

from headwater.curation.corrections import Correction
from headwater.curation.features.contrasts import annotator_of, comparison_key, is_in_order
from headwater.errors import InputError
from headwater.records.row_hashes import row_hashes
from headwater.records.schema import DECISIONS, Row, to_frame
from headwater.steps.contract import Rows

Weights = Mapping[str | None, float]  # by annotator; None stands for any who is not listed

_VOTED_ON = ["pair", "rating"]


class LabelDecision(NamedTuple):
    """An override of a comparison's votes. It sets the label, so applying it twice is harmless."""

    label: float | None  # 1 if the comparison's first side wins, and None to drop it
    reason: str
    by: str


def relabel(
    rows: pl.DataFrame,
    corrections: Mapping[str, Correction],
    overrides: Mapping[str, LabelDecision] | None = None,
    weights: Weights | None = None,
) -> Rows:
    """Merge each comparison's votes into one row. `overrides` are keyed by `comparison_key`."""
    groups: dict[str, list[Row]] = defaultdict(list)
    for row in rows.iter_rows(named=True):
        groups[comparison_key(row)].append(row)
    kept, decisions, contested = [], [], 0
    for key, votes in groups.items():
        votes.sort(key=_vote_order)
        override = _reviewer_override(votes, corrections) or (overrides or {}).get(key)
        survivor, vote_decisions = _settle(votes, override, weights)
        kept += [survivor] if survivor else []
        decisions += vote_decisions
        contested += len({_aligned_label(votes[0], row) for row in votes}) > 1
    unmatched = len(corrections.keys() - set(rows["id"]))
    metrics = {"contested": float(contested), "unmatched_corrections": float(unmatched)}
    return Rows(to_frame(kept), to_frame(decisions, DECISIONS), metrics=metrics)


def comparisons(rows: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Give each vote a 128-bit hash that groups as `comparison_key` does, but much faster."""

    def hashes(columns: pl.DataFrame) -> np.ndarray:
        return np.frombuffer(row_hashes(columns), np.uint64).reshape(-1, 4)[:, :2]

    sides = hashes(rows.select(side="a")) + hashes(rows.select(side="b"))  # a sum has no order
    halves = hashes(rows.select("kind", "prompt", "tools")) + sides
    keys = rows.select("id", "kind").with_columns(key=halves[:, 0], rest=halves[:, 1])
    return {"keys": keys.filter(pl.col("kind").is_in(_VOTED_ON)).drop("kind")}


def relabel_chunk(
    overrides: Mapping[str, LabelDecision],
    weights: Weights | None,
    rows: pl.DataFrame,
    shared: pl.DataFrame,
    joining: pl.DataFrame,
    corrections: Mapping[str, Correction],
) -> dict[str, pl.DataFrame]:
    """Relabel one chunk. A comparison is settled in one chunk, so some rows leave and others join.

    `shared` has the `id` of each row that is one of several votes, and whether it `leaves`.
    """
    rows = pl.concat([rows.join(shared.filter("leaves"), on="id", how="anti"), joining])
    needs_settling = pl.col("id").is_in([*shared["id"], *joining["id"], *corrections])
    is_clear = pl.col("kind").is_in(_VOTED_ON) & pl.col("label").is_in([0.0, 1.0]) & ~needs_settling
    is_clear = is_clear.fill_null(False) & (not (overrides or weights))
    output = relabel(rows.filter(~is_clear), corrections, overrides, weights)
    return {
        "rows": pl.concat([_settle_lone_votes(rows.filter(is_clear)), output.rows]),
        "decisions": output.decisions,
        "contested": pl.DataFrame({"contested": [output.metrics["contested"]]}),
    }


def _settle_lone_votes(rows: pl.DataFrame) -> pl.DataFrame:
    """Do what `_settle` does to a lone, clear vote. Most are such, and need not leave Polars."""
    return rows.with_columns(
        original_label="label",
        votes=pl.concat_list(pl.struct("id", "label")),
        people=pl.col("people").list.unique().list.sort(),
    )


def oriented(row: Row, label: float) -> float:
    """Convert a label from the row's order of sides to its comparison's, or back."""
    return label if row["kind"] != "pair" or is_in_order(row) else 1 - label


def _aligned_label(survivor: Row, row: Row) -> float:
    """Return a row's label, with its sides in the survivor's order."""
    return float(row["label"] or 0) if row["a"] == survivor["a"] else 1 - float(row["label"])


def _settle(
    votes: list[Row], override: LabelDecision | None, weights: Weights | None
) -> tuple[Row | None, list[Row]]:
    """Return the one row that stands for a comparison's votes, if any, and their decisions."""

    def drop_all(reason: str, by: str | None = None) -> list[Row]:
        return [{"id": row["id"], "action": "dropped", "reason": reason, "by": by} for row in votes]

    if override and override.label is None:
        return None, drop_all(override.reason, override.by)
    if votes[0]["kind"] not in _VOTED_ON:
        return votes[0], []
    # The survivor agrees with the vote, so "flip" on an exported id means what it seems to.
    majority = _majority(votes[0], votes, weights)
    agreeing = (row for row in votes if _hard_label(_aligned_label(votes[0], row)) == majority)
    survivor = next(agreeing, votes[0])
    label, reason, by = _majority(survivor, votes, weights), None, None
    if override and override.label is not None:
        label, reason, by = oriented(survivor, override.label), override.reason, override.by
    elif label != _majority(survivor, votes, None):
        reason, by = "weighted_vote", "votes"
    elif label != survivor["label"]:
        reason, by = "majority", "votes"
    if label == 0.5:
        return None, drop_all("tie")
    decisions = [
        {"id": row["id"], "action": "merged", "reason": "vote_combined", "into": survivor["id"]}
        for row in votes
        if row is not survivor
    ]
    if label != survivor["label"]:
        change = {"reason": reason, "by": by, "old_label": survivor["label"], "new_label": label}
        decisions.append({"id": survivor["id"], "action": "changed", **change})
    people = {(person["role"], person["pseudonym"]) for row in votes for person in row["people"]}
    return survivor | {
        "label": label,
        "original_label": survivor["label"],
        "label_reason": reason,
        "decided_by": by,
        "votes": [{"id": row["id"], "label": _aligned_label(survivor, row)} for row in votes],
        "people": [{"role": role, "pseudonym": pseudonym} for role, pseudonym in sorted(people)],
    }, decisions


def _majority(survivor: Row, votes: list[Row], weights: Weights | None) -> float:
    def weight(row: Row) -> float:
        return weights.get(annotator_of(row), weights[None]) if weights else 1.0

    lead = fsum(weight(row) * (_aligned_label(survivor, row) - 0.5) for row in votes)
    return _hard_label(0.5 + round(lead, 9))


def _vote_order(row: Row) -> tuple[datetime, str, int, str]:
    """Order votes oldest first. The id depends on the key, so it must not decide the owner."""
    owner = -1 if row["owner"] is None else row["owner"]
    return row["time"] or datetime.max, row["source"], owner, row["id"]  # noqa: DTZ901


def _reviewer_override(
    votes: list[Row], corrections: Mapping[str, Correction]
) -> LabelDecision | None:
    """Turn the votes' corrections into an override. Each is relative to its row's source label."""
    overrides = {}
    for row in votes:
        if correction := corrections.get(row["id"]):
            by = f"reviewer:{correction.by}" if correction.by else "reviewer"
            if correction.action == "drop":
                return LabelDecision(None, "correction", by)
            original = _hard_label(oriented(row, row["label"] or 0))
            label = 1 - original if correction.action == "flip" else original
            overrides[row["id"]] = LabelDecision(label, "correction", by)
    if len({override.label for override in overrides.values()}) > 1:
        raise InputError(
            f"The corrections for {' and '.join(overrides)} contradict each other: those rows are"
            " votes on the same comparison. Remove one of them."
        )
    return next(iter(overrides.values()), None)


def _hard_label(share: float) -> float:
    return 0.5 if share == 0.5 else float(share > 0.5)
