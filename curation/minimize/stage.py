"""The `minimized` stage: rewrite each record until a scan finds nothing more."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import polars as pl

from headwater.compute.protocols import RefusedError
from headwater.curation.minimize.detector import Detector
from headwater.curation.minimize.rewriting import Rewriter, Value, outline, unexplained, values_of
from headwater.curation.minimize.spans import Findings
from headwater.curation.minimize.texts import COLUMNS, column_ranges, texts_of, with_texts
from headwater.hashing import Key, digest
from headwater.progress import Progress
from headwater.records.schema import DECISIONS, SCHEMA, Row, conform, opening_prompt, to_frame
from headwater.settings.minimize import Action
from headwater.steps.contract import Rows

# Takes a record and all its findings, and returns actions that override the policy for some values.
Choose = Callable[[Row, Findings], Mapping[Value, Action]]

UNREAD_LANGUAGE = "no_tagger_for"  # opens a reason, which ends with the language's code

_STAND_INS = pl.Schema({"id": pl.String(), "word": pl.String()})
_COUNTS = pl.Schema({"metric": pl.String(), "value": pl.Float64()})
_THROWAWAY_KEY = Key(os.urandom(32))  # for surrogates that need not be drawn again
_ROUNDS = 6
_CHUNK = 5000  # rows


@dataclass
class Draft:
    """A record that is being rewritten. It is withheld if `fault` gives a reason."""

    row: Row
    rewriter: Rewriter
    fault: str | None = None
    original: Row = field(init=False)

    def __post_init__(self) -> None:
        self.original = self.row


def minimize(
    rows: pl.DataFrame, detect: Detector, choose: Choose | None = None, key: Key = _THROWAWAY_KEY
) -> Rows:
    """Rewrite each row on its own. `leaks` then compares the results across rows."""
    changed, decisions, stand_ins = [], [], []
    counts: Counter[str] = Counter()
    for chunk in rows.select("id", "kind", "label", "identifiers", *COLUMNS).iter_slices(_CHUNK):
        for draft in rewrite(chunk.to_dicts(), detect, choose, key):
            id_ = draft.row["id"]
            counts.update(value.type for value in draft.rewriter.replacements)
            stand_ins += [(id_, _hash_word(id_, word)) for word in draft.rewriter.stand_ins]
            if draft.fault:
                decisions.append({"id": id_, "action": "dropped", "reason": draft.fault})
            elif draft.row != draft.original:
                decisions.append({"id": id_, "action": "changed", "reason": "redacted"})
                changed.append(draft.row)
    decided, texts = to_frame(decisions, DECISIONS), to_frame(changed).select("id", *COLUMNS)
    rewritten = conform(rows.drop(COLUMNS).join(texts, on="id"))
    kept = pl.concat([rows.join(decided, on="id", how="anti"), rewritten])
    kept = kept.with_columns(identifiers=pl.lit(None, SCHEMA["identifiers"]))
    return Rows(
        rows.select("id").join(kept, on="id", maintain_order="left"),
        decided,
        metrics={f"found.{name.lower()}": float(n) for name, n in sorted(counts.items())},
        tables={"stand_ins": pl.DataFrame(stand_ins, _STAND_INS, orient="row")},
    )


def rewrite(
    rows: Sequence[Row], detect: Detector, choose: Choose | None = None, key: Key = _THROWAWAY_KEY
) -> list[Draft]:
    """Scan and rewrite the rows in rounds, until a scan finds nothing new.

    Replacing one value can expose its neighbour, or change how a tagger reads the sentence. A row
    may list `identifiers` that are known to be personal, and `cleared` words that are known not to.
    """
    drafts = {row["id"]: Draft(row, Rewriter(detect.actions, key)) for row in rows}
    for draft in drafts.values():
        if language := detect.unread_language(texts_of(draft.row)):
            draft.fault = f"{UNREAD_LANGUAGE}_{language}"
    pending = {id_: draft for id_, draft in drafts.items() if not draft.fault}
    known = {row["id"]: row["identifiers"] for row in rows if row.get("identifiers")}
    for round_ in range(_ROUNDS):
        texts = {id_: texts_of(draft.row) for id_, draft in pending.items()}
        searching = choose if round_ == 0 else None
        scanned = detect(texts, searching is not None, known if round_ == 0 else {})
        progress = Progress("Searching", len(scanned))
        pending = {}
        for id_, findings in scanned.items():
            draft = drafts[id_]
            is_stand_in = {*draft.rewriter.stand_ins, *draft.row.get("cleared", ())}.__contains__
            if findings is None:
                draft.fault = "detector_error"
            elif any(findings := unexplained(texts[id_], findings, is_stand_in, detect.is_plain)):
                try:
                    if searching:
                        choices = searching(draft.row, findings)
                        draft.rewriter = Rewriter(detect.actions, key, choices)
                except RefusedError:
                    draft.fault = "search_error"
                else:
                    _apply(draft, texts[id_], findings, first=round_ == 0)
                    if not draft.fault:
                        pending[id_] = draft
            if searching:
                progress.advance()
    for draft in pending.values():
        draft.fault = "still_found_after_minimizing"
    return list(drafts.values())


def count_findings(rows: pl.DataFrame, stand_ins: pl.DataFrame, detect: Detector) -> pl.Series:
    """Count the findings in each stored row. A row that cannot be scanned counts as one."""
    hashes, counts = set(stand_ins["word"]), []

    def is_stand_in(id_: str, word: str) -> bool:
        return _hash_word(id_, word) in hashes

    for chunk in rows.select("id", *COLUMNS).iter_slices(_CHUNK):
        texts = {row["id"]: texts_of(row) for row in chunk.iter_rows(named=True)}
        for id_, findings in detect(texts).items():
            tests = partial(is_stand_in, id_), detect.is_plain
            left = findings and unexplained(texts[id_], findings, *tests)
            counts.append(1 if left is None else sum(map(len, left)))
    return pl.Series("findings", counts, pl.Int64)


def _apply(draft: Draft, texts: list[str], findings: Findings, first: bool) -> None:
    ranges = column_ranges(draft.row)
    # Sides are numbered in the order of their text. Otherwise the numbers would betray the label,
    # and a reversed vote would no longer be the same comparison.
    sides = sorted("ab", key=lambda side: [texts[i] for i in ranges[side]])
    order = [i for name in ("tools", "prompt", *sides, "segment") for i in ranges[name]]
    draft.row = with_texts(draft.row, draft.rewriter(texts, findings, order))
    if draft.row["kind"] == "pair" and (
        draft.row["a"] == draft.row["b"]
        or (first and _differ_in_values_alone(draft, texts, findings))
    ):
        draft.fault = "identical_after_minimizing"


def _differ_in_values_alone(draft: Draft, texts: list[str], findings: Findings) -> bool:
    """Return whether the two sides differ only in replaced values that are not in the prompt.

    `[EMAIL_1]` against `[EMAIL_2]` teaches nothing, unless the prompt says which is which.
    """
    ranges, values = column_ranges(draft.original), values_of(texts, findings)
    in_prompt = {value for i in ranges["prompt"] for value in values[i]}

    def label(value: Value) -> str:
        new = draft.rewriter.replacements.get(value)
        return value.type if new and value not in in_prompt else new or value.key

    a, b = (
        [outline(texts[i], findings[i], [*map(label, values[i])]) for i in ranges[side]]
        for side in "ab"
    )
    in_a = (value for i in ranges["a"] for value in values[i])
    return a == b and any(value in draft.rewriter.replacements for value in in_a)


def minimize_chunk(
    rows: pl.DataFrame, detect: Detector, choose: Choose | None, key: Key
) -> dict[str, pl.DataFrame]:
    """Minimize a chunk. The outline has each row's remaining findings and its prompt's hash."""
    output = minimize(rows, detect, choose, key)
    kept, openings = output.rows, output.rows.select(opening_prompt()).to_series()
    outline = kept.select("id", "split").with_columns(
        count_findings(kept, output.tables["stand_ins"], detect),
        opening=pl.Series([digest(text)[:32] for text in openings], dtype=pl.String),
    )
    counts = pl.DataFrame(list(output.metrics.items()), _COUNTS, orient="row")
    tables = {"outline": outline, "decisions": output.decisions, "found": counts}
    is_changed = output.decisions.height or rows["identifiers"].is_not_null().any()
    return tables | {"rows": kept} if is_changed else tables


def leaks(outline: pl.DataFrame) -> pl.DataFrame:
    """Return the test rows whose opening prompt, once minimized, equals a training row's."""
    train = outline.filter(split="train")
    return outline.filter(split="test").join(train, on="opening", how="semi")


def _hash_word(id_: str, word: str) -> str:
    return digest([id_, word])[:16]
