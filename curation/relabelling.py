"""One label per comparison: from its votes, unless a ruling or a reviewer says otherwise."""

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
    """It sets a label and never toggles one, so applying it twice changes nothing."""

    label: float | None  # 1 if the comparison's first side wins, and None to drop it
    reason: str
    by: str


def relabel(
    rows: pl.DataFrame,
    corrections: Mapping[str, Correction],
    rulings: Mapping[str, LabelDecision] | None = None,
    weights: Weights | None = None,
) -> Rows:
    """`rulings` are by `comparison_key`."""
    groups: dict[str, list[Row]] = defaultdict(list)
    for row in rows.iter_rows(named=True):
        groups[comparison_key(row)].append(row)
    kept, decisions = [], []
    for key, votes in groups.items():
        votes.sort(key=_seniority)
        ruling = _corrected(votes, corrections) or (rulings or {}).get(key)
        survivor, made = _settle(votes, ruling, weights)
        kept += [survivor] if survivor else []
        decisions += made
    contested = sum(len({_seen_from(v[0], row) for row in v}) > 1 for v in groups.values())
    unmatched = len(corrections.keys() - set(rows["id"]))
    metrics = {"contested": float(contested), "unmatched_corrections": float(unmatched)}
    return Rows(to_frame(kept), to_frame(decisions, DECISIONS), metrics=metrics)


def comparisons(rows: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """A `key` that is equal where `comparison_key` is, and is much quicker to make."""
    asked, ones, others = (
        np.frombuffer(row_hashes(rows.select(**columns)), np.uint64).reshape(-1, 4)
        for columns in (
            {name: name for name in ("kind", "prompt", "tools")},
            {"side": "a"},
            {"side": "b"},
        )
    )
    halves = asked[:, :2] + ones[:, :2] + others[:, :2]  # a sum does not know the sides' order
    keys = rows.select("id", "kind").with_columns(key=halves[:, 0], rest=halves[:, 1])
    return {"keys": keys.filter(pl.col("kind").is_in(_VOTED_ON)).drop("kind")}


def relabel_piece(
    rulings: Mapping[str, LabelDecision],
    weights: Weights | None,
    rows: pl.DataFrame,
    shared: pl.DataFrame,
    joining: pl.DataFrame,
    corrections: Mapping[str, Correction],
) -> dict[str, pl.DataFrame]:
    """All votes on a comparison are settled in one piece, so some rows leave it and others join.

    `shared` has the `id` of each row that is one of several votes, and whether it `leaves`.
    """
    rows = pl.concat([rows.join(shared.filter("leaves"), on="id", how="anti"), joining])
    discussed = pl.col("id").is_in([*shared["id"], *joining["id"], *corrections])
    is_clear = pl.col("kind").is_in(_VOTED_ON) & pl.col("label").is_in([0.0, 1.0]) & ~discussed
    is_clear = is_clear.fill_null(False) & (not (rulings or weights))
    output = relabel(rows.filter(~is_clear), corrections, rulings, weights)
    return {
        "rows": pl.concat([_as_voted(rows.filter(is_clear)), output.rows]),
        "decisions": output.decisions,
        "contested": pl.DataFrame({"contested": [output.metrics["contested"]]}),
    }


def _as_voted(rows: pl.DataFrame) -> pl.DataFrame:
    """What `_settle` makes of a lone, clear vote. Most are, and they need not leave Polars."""
    return rows.with_columns(
        original_label="label",
        votes=pl.concat_list(pl.struct("id", "label")),
        people=pl.col("people").list.unique().list.sort(),
    )


def oriented(row: Row, label: float) -> float:
    """From the row's order of sides to its comparison's, or back."""
    return label if row["kind"] != "pair" or is_in_order(row) else 1 - label


def _seen_from(survivor: Row, row: Row) -> float:
    """A row's label, with its sides in the survivor's order."""
    return float(row["label"] or 0) if row["a"] == survivor["a"] else 1 - float(row["label"])


def _settle(
    votes: list[Row], ruling: LabelDecision | None, weights: Weights | None
) -> tuple[Row | None, list[Row]]:
    def drop_all(reason: str, by: str | None = None) -> tuple[None, list[Row]]:
        return None, [
            {"id": r["id"], "action": "dropped", "reason": reason, "by": by} for r in votes
        ]

    if ruling and ruling.label is None:
        return drop_all(ruling.reason, ruling.by)
    if votes[0]["kind"] not in _VOTED_ON:
        return votes[0], []
    # The survivor agrees with the vote, so "flip" on an exported id means what it seems to.
    verdict = _tally(votes[0], votes, weights)
    survivor = next((r for r in votes if _decided(_seen_from(votes[0], r)) == verdict), votes[0])
    label, reason, by = _tally(survivor, votes, weights), None, None
    if ruling and ruling.label is not None:
        label, reason, by = oriented(survivor, ruling.label), ruling.reason, ruling.by
    elif label != _tally(survivor, votes, None):
        reason, by = "weighted_vote", "votes"
    elif label != survivor["label"]:
        reason, by = "majority", "votes"
    if label == 0.5:
        return drop_all("tie")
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
        "votes": [{"id": row["id"], "label": _seen_from(survivor, row)} for row in votes],
        "people": [{"role": role, "pseudonym": pseudonym} for role, pseudonym in sorted(people)],
    }, decisions


def _tally(seen_from: Row, votes: list[Row], weights: Weights | None) -> float:
    def weight(row: Row) -> float:
        return weights.get(annotator_of(row), weights[None]) if weights else 1.0

    lead = fsum(weight(row) * (_seen_from(seen_from, row) - 0.5) for row in votes)
    return _decided(0.5 + round(lead, 9))


def _seniority(row: Row) -> tuple[datetime, str, int, str]:
    """The id comes last, since it depends on the key, and the survivor's owner decides a shard."""
    owner = -1 if row["owner"] is None else row["owner"]
    return row["time"] or datetime.max, row["source"], owner, row["id"]  # noqa: DTZ901


def _corrected(votes: list[Row], corrections: Mapping[str, Correction]) -> LabelDecision | None:
    """A correction speaks of its row's label in the source, whatever has been made of it since."""
    rulings = {}
    for row in votes:
        if found := corrections.get(row["id"]):
            by = f"reviewer:{found.by}" if found.by else "reviewer"
            if found.action == "drop":
                return LabelDecision(None, "correction", by)
            own = _decided(oriented(row, row["label"] or 0))
            rulings[row["id"]] = LabelDecision(
                1 - own if found.action == "flip" else own, "correction", by
            )
    if len({ruling.label for ruling in rulings.values()}) > 1:
        raise InputError(
            f"The corrections for {' and '.join(rulings)} contradict each other: those rows are"
            " votes on the same comparison. Remove one of them."
        )
    return next(iter(rulings.values()), None)


def _decided(share: float) -> float:
    return 0.5 if share == 0.5 else float(share > 0.5)
