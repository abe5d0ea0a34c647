"""Estimate each segment's effect, from a trial or from two models' scores on the same rows."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import stdtrit

from headwater.curation.intake.formats.detection import read_rows
from headwater.curation.intake.paths import ABSENT, look_up
from headwater.curation.intake.rows import Fields, UnreadableError, fold, identifiers, is_blank
from headwater.curation.intake.values import parse_number
from headwater.errors import InputError
from headwater.methods.allocation.settings import AllocationSettings
from headwater.stats.intervals import Estimate

# (segment, is treated, outcome). A difference of two scores is a treated unit with no control.
Unit = tuple[str, bool, float]

_MAX_OUTCOME = 1e100
_YES_OR_NO = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


@dataclass(frozen=True)
class Segment:
    name: str
    effect: float
    standard_error: float
    rows: int
    dof: float  # Welch's degrees of freedom

    def interval(self) -> Estimate:
        margin = float(stdtrit(self.dof, 0.975) * self.standard_error)
        return Estimate(self.effect, self.effect - margin, self.effect + margin)


def estimate(units: Iterable[Unit], paired: bool, min_rows: int) -> tuple[list[Segment], int]:
    """Return the segments with `min_rows` in every arm, and the number of the others.

    A few equal outcomes would claim certainty, so each arm's variance gets one degree of freedom's
    worth of the variance pooled over all arms.
    """
    outcomes: dict[str, list[list[float]]] = defaultdict(lambda: [[]] if paired else [[], []])
    for name, is_treated, outcome in units:
        outcomes[name][0 if is_treated else 1].append(outcome)
    usable = {
        name: [np.sort(arm) for arm in arms]
        for name, arms in sorted(outcomes.items())
        if min(map(len, arms)) >= min_rows
    }
    all_arms = [arm for arms in usable.values() for arm in arms]
    pooled_dof = max(1, sum(len(arm) - 1 for arm in all_arms))
    pooled = sum(arm.var() * len(arm) for arm in all_arms) / pooled_dof
    segments = []
    for name, arms in usable.items():
        sizes = np.array([len(arm) for arm in arms])
        variances = np.array([arm.var() + pooled / len(arm) for arm in arms]) / sizes
        dof = float(variances.sum() ** 2 / (variances**2 / sizes).sum()) if pooled else math.inf
        effect = float(arms[0].mean() - (0 if paired else arms[1].mean()))
        segments.append(Segment(name, effect, math.sqrt(variances.sum()), int(sizes.sum()), dof))
    return segments, len(outcomes) - len(usable)


def read_units(path: Path, settings: AllocationSettings, left_out: Counter[str]) -> Iterator[Unit]:
    """Yield the units of a table. Rows that give none are counted in `left_out`, by reason."""
    value_fields = list(settings.score_fields or settings.outcome_field)
    fields = [settings.segment_field, *value_fields]
    if not settings.score_fields:
        fields.append(settings.treated_field)
    columns, seen = {fold(name) for name in fields}, set[str]()
    for line, row in read_rows(path, path.name, lambda header: not columns.isdisjoint(header)):
        try:
            if isinstance(row, UnreadableError):
                raise row
            seen.update(name for name in fields if look_up(row, name) is not ABSENT)
            unit = _parse_unit(row, value_fields, settings)
        except UnreadableError as problem:
            raise InputError(
                f"{path.name}, line {line} is unreadable ({problem}). {' and '.join(value_fields)}"
                " must be empty, or numbers without separators for thousands."
            ) from None
        if isinstance(unit, str):
            left_out[unit] += 1
        else:
            yield unit
    if missing := [name for name in fields if name not in seen]:
        raise InputError(f"No row of {path.name} has a field {missing[0]!r}. Correct [allocation].")


def _parse_unit(row: Fields, value_fields: list[str], settings: AllocationSettings) -> Unit | str:
    """Return the row's unit, or the reason why it has none."""

    def text(name: str) -> str | None:
        value = look_up(row, name)
        return None if value is ABSENT else next(iter(identifiers(value)), None)

    numbers = [_parse_outcome(look_up(row, name)) for name in value_fields]
    outcomes = [number for number in numbers if number is not None]
    if (segment := text(settings.segment_field)) is None:
        return "no_segment"
    if len(outcomes) < len(value_fields):
        return "no_outcome"
    if settings.score_fields:
        return segment, True, outcomes[0] - outcomes[1]
    arm = (text(settings.treated_field) or "").casefold()
    for is_treated, spellings in [(True, settings.treated), (False, settings.control)]:
        if arm in map(str.casefold, spellings):
            return segment, is_treated, sum(outcomes)
    return "in_neither_arm"


def _parse_outcome(value: object) -> float | None:
    word = str(value).strip().lower()
    if value is ABSENT or is_blank(value) or word in ("na", "n/a", "nan", "null"):
        return None
    number = _YES_OR_NO[word] if word in _YES_OR_NO else parse_number(value)
    if number is None or not abs(number) < _MAX_OUTCOME:
        raise UnreadableError("not_a_number")
    return number
