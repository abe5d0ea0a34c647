"""One label per comparison, from every vote on it and from the reviewer's corrections."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from statistics import fmean

import polars as pl

from headwater.errors import InputError
from headwater.hashing import canonical, digest
from headwater.records import DECISIONS, Row, to_frame
from headwater.steps.contract import Rows


def relabel(rows: pl.DataFrame, corrections: Mapping[str, str]) -> Rows:
    groups: dict[str, list[Row]] = defaultdict(list)
    for row in rows.iter_rows(named=True):
        groups[_subject_of_vote(row)].append(row)
    kept, decisions = [], []
    for votes in groups.values():
        survivor, made = _settle(votes, corrections)
        kept += [survivor] if survivor else []
        decisions += made
    contested = sum(len({_seen_from(v[0], row) for row in v}) > 1 for v in groups.values())
    unmatched = len(corrections.keys() - set(rows["id"]))
    metrics = {"contested": float(contested), "unmatched_corrections": float(unmatched)}
    return Rows(to_frame(kept), to_frame(decisions, DECISIONS), metrics=metrics)


def _subject_of_vote(row: Row) -> str:
    if row["kind"] not in ("pair", "rating"):
        return str(row["id"])
    sides = sorted([row["a"], row["b"]], key=canonical)
    return digest([row["kind"], row["prompt"], sides, row["tools"]])


def _seen_from(survivor: Row, row: Row) -> float:
    """A row's label, with its sides in the survivor's order."""
    return float(row["label"] or 0) if row["a"] == survivor["a"] else 1 - float(row["label"])


def _settle(votes: list[Row], corrections: Mapping[str, str]) -> tuple[Row | None, list[Row]]:
    def drop_all(reason: str) -> tuple[None, list[Row]]:
        return None, [{"id": row["id"], "action": "dropped", "reason": reason} for row in votes]

    if any(corrections.get(row["id"]) == "drop" for row in votes):
        return drop_all("correction")
    if votes[0]["kind"] not in ("pair", "rating"):
        return votes[0], []

    def majority(row: Row) -> float:
        return _decided(fmean(_seen_from(row, vote) for vote in votes))

    # The survivor agrees with the majority, so "flip" on an exported id means what it seems to.
    votes = sorted(votes, key=_seniority)
    verdict = majority(votes[0])
    survivor = next((r for r in votes if _decided(_seen_from(votes[0], r)) == verdict), votes[0])
    corrected = _corrected(survivor, votes, corrections)
    label = majority(survivor) if corrected is None else corrected
    if label == 0.5:
        return drop_all("tie")
    decisions = [
        {"id": row["id"], "action": "merged", "reason": "vote_combined", "into": survivor["id"]}
        for row in votes
        if row is not survivor
    ]
    if label != survivor["label"]:
        reason = "majority" if corrected is None else "correction"
        decisions.append({"id": survivor["id"], "action": "changed", "reason": reason})
    people = {(person["role"], person["pseudonym"]) for row in votes for person in row["people"]}
    return survivor | {
        "label": label,
        "original_label": survivor["label"],
        "votes": [{"id": row["id"], "label": _seen_from(survivor, row)} for row in votes],
        "people": [{"role": role, "pseudonym": pseudonym} for role, pseudonym in sorted(people)],
    }, decisions


def _seniority(row: Row) -> tuple[datetime, str, int, str]:
    """The id comes last, since it depends on the key, and the survivor's owner decides a shard."""
    owner = -1 if row["owner"] is None else row["owner"]
    return row["time"] or datetime.max, row["source"], owner, row["id"]  # noqa: DTZ901


def _corrected(survivor: Row, votes: list[Row], corrections: Mapping[str, str]) -> float | None:
    """A correction speaks of its row's own label, so applying it twice changes nothing."""
    labels = {}
    for row in votes:
        if action := corrections.get(row["id"]):
            own = _decided(_seen_from(survivor, row))
            labels[row["id"]] = 1 - own if action == "flip" else own
    if len(set(labels.values())) > 1:
        raise InputError(
            f"The corrections for {' and '.join(labels)} contradict each other: those rows are"
            " votes on the same comparison. Remove one of them."
        )
    return next(iter(labels.values()), None)


def _decided(share: float) -> float:
    return 0.5 if share == 0.5 else float(share > 0.5)
