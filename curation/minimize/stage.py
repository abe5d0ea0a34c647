"""The `minimized` stage: rewrite each record until a scan finds nothing more."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import polars as pl

from headwater.compute.protocols import RefusedError
from headwater.curation.minimize.detector import Detector
from headwater.curation.minimize.rewriting import Rewriter, Value, outline, unexplained, values_of
from headwater.curation.minimize.spans import Findings
from headwater.curation.minimize.texts import COLUMNS, places_of, texts_of, with_texts
from headwater.hashing import digest
from headwater.progress import Progress
from headwater.records.schema import DECISIONS, Row, conform, opening_prompt, to_frame
from headwater.settings.minimize import Action
from headwater.steps.contract import Rows

# Given a record and all that is in it, what to do with single values in place of the policy.
Choose = Callable[[Row, Findings], Mapping[Value, Action]]

STAND_INS = pl.Schema({"id": pl.String(), "word": pl.String()})

_ROUNDS = 6
_CHUNK = 5000  # rows


@dataclass
class Draft:
    """A record on its way through. It is withheld if `fault` is set."""

    row: Row
    rewriter: Rewriter
    fault: str | None = None
    original: Row = field(init=False)

    def __post_init__(self) -> None:
        self.original = self.row


def minimize(rows: pl.DataFrame, detect: Detector, choose: Choose | None = None) -> Rows:
    """Each row by itself. `leaks` then looks across them."""
    changed, decisions, stand_ins = [], [], []
    found: Counter[str] = Counter()
    for chunk in rows.select("id", "kind", "label", *COLUMNS).iter_slices(_CHUNK):
        drafts = rewrite(chunk.to_dicts(), detect, choose)
        for draft in drafts:
            id_ = draft.row["id"]
            found.update(value.type for value in draft.rewriter.replacements)
            stand_ins += [(id_, _mark(id_, word)) for word in draft.rewriter.stand_ins]
            if draft.fault:
                decisions.append({"id": id_, "action": "dropped", "reason": draft.fault})
            elif draft.row != draft.original:
                decisions.append({"id": id_, "action": "changed", "reason": "redacted"})
                changed.append(draft.row)
    decided, texts = to_frame(decisions, DECISIONS), to_frame(changed).select("id", *COLUMNS)
    kept = pl.concat(
        [rows.join(decided, on="id", how="anti"), conform(rows.drop(COLUMNS).join(texts, on="id"))]
    )
    return Rows(
        rows.select("id").join(kept, on="id", maintain_order="left"),
        decided,
        metrics={f"found.{name.lower()}": float(n) for name, n in sorted(found.items())},
        tables={"stand_ins": pl.DataFrame(stand_ins, STAND_INS, orient="row")},
    )


def rewrite(rows: Sequence[Row], detect: Detector, choose: Choose | None = None) -> list[Draft]:
    """Replacing one value can expose its neighbour, or change what a tagger makes of a sentence."""
    drafts = {row["id"]: Draft(row, Rewriter(detect.actions)) for row in rows}
    pending = drafts
    for round_ in range(_ROUNDS):
        texts = {id_: texts_of(draft.row) for id_, draft in pending.items()}
        searching = choose if round_ == 0 else None
        scanned = detect(texts, all_types=searching is not None)
        progress = Progress("Searching", len(scanned))
        pending = {}
        for id_, found in scanned.items():
            draft = drafts[id_]
            if found is None:
                draft.fault = "detector_error"
            elif any(
                found := unexplained(texts[id_], found, draft.rewriter.stand_ins.__contains__)
            ):
                try:
                    if searching:
                        draft.rewriter = Rewriter(detect.actions, searching(draft.row, found))
                except RefusedError:
                    draft.fault = "search_error"
                else:
                    _apply(draft, texts[id_], found, first=round_ == 0)
                    pending |= {} if draft.fault else {id_: draft}
            if searching:
                progress.advance()
    for draft in pending.values():
        draft.fault = "still_found_after_minimizing"
    return list(drafts.values())


def count_findings(rows: pl.DataFrame, stand_ins: pl.DataFrame, detect: Detector) -> pl.Series:
    """Scan stored rows again. A row that cannot be scanned counts as a finding."""
    marks, counts = set(stand_ins["word"]), []

    def is_stand_in(id_: str, word: str) -> bool:
        return _mark(id_, word) in marks

    for chunk in rows.select("id", *COLUMNS).iter_slices(_CHUNK):
        texts = {row["id"]: texts_of(row) for row in chunk.iter_rows(named=True)}
        for id_, found in detect(texts).items():
            left = found and unexplained(texts[id_], found, partial(is_stand_in, id_))
            counts.append(1 if left is None else sum(map(len, left)))
    return pl.Series("findings", counts, pl.Int64)


def _apply(draft: Draft, texts: list[str], found: Findings, first: bool) -> None:
    places = places_of(draft.row)
    # Sides are numbered in the order of their text. Otherwise the numbers would betray the label,
    # and a reversed vote would no longer be the same comparison.
    sides = sorted("ab", key=lambda side: [texts[at] for at in places[side]])
    order = [at for name in ("tools", "prompt", *sides, "segment") for at in places[name]]
    draft.row = with_texts(draft.row, draft.rewriter(texts, found, order))
    if draft.row["kind"] == "pair" and (
        draft.row["a"] == draft.row["b"] or (first and _differ_in_values_alone(draft, texts, found))
    ):
        draft.fault = "identical_after_minimizing"


def _differ_in_values_alone(draft: Draft, texts: list[str], found: Findings) -> bool:
    """`[EMAIL_1]` against `[EMAIL_2]` teaches nothing, unless the prompt says which is which."""
    places, values = places_of(draft.original), values_of(texts, found)
    in_prompt = {value for at in places["prompt"] for value in values[at]}

    def label(value: Value) -> str:
        new = draft.rewriter.replacements.get(value)
        return value.type if new and value not in in_prompt else new or value.key

    a, b = (
        [outline(texts[at], found[at], [*map(label, values[at])]) for at in places[side]]
        for side in "ab"
    )
    return a == b and any(
        value in draft.rewriter.replacements for at in places["a"] for value in values[at]
    )


def minimize_piece(
    rows: pl.DataFrame, detect: Detector, choose: Choose | None
) -> dict[str, pl.DataFrame]:
    """With what a second scan of the result finds, and a hash of each new opening prompt."""
    output = minimize(rows, detect, choose)
    kept, openings = output.rows, output.rows.select(opening_prompt()).to_series()
    outline = kept.select("id", "split").with_columns(
        count_findings(kept, output.tables["stand_ins"], detect),
        opening=pl.Series([digest(own)[:32] for own in openings], dtype=pl.String),
    )
    found = pl.DataFrame(
        list(output.metrics.items()), {"metric": pl.String, "value": pl.Float64}, orient="row"
    )
    return {"outline": outline, "decisions": output.decisions, "found": found} | (
        {"rows": kept} if output.decisions.height else {}
    )


def leaks(outline: pl.DataFrame) -> pl.DataFrame:
    """Prompts that differed only in personal data are now one prompt, perhaps on both sides."""
    return outline.filter(split="test").join(
        outline.filter(split="train"), on="opening", how="semi"
    )


def _mark(id_: str, word: str) -> str:
    return digest([id_, word])[:16]
