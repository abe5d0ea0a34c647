"""Each segment's effect, from a trial or from two models' scores on the same rows."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from headwater.curation.intake.formats.detection import read_rows
from headwater.curation.intake.rows import (
    ABSENT,
    Fields,
    UnreadableError,
    fold,
    identifiers,
    is_blank,
    look_up,
)
from headwater.curation.intake.values import parse_number
from headwater.errors import InputError
from headwater.methods.allocation.settings import AllocationSettings

# A segment, an arm and an outcome. A difference of two scores is a treated unit with no control.
Unit = tuple[str, bool, float]

_LARGEST = 1e100
_YES_OR_NO = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


@dataclass(frozen=True)
class Segment:
    name: str
    effect: float
    error: float  # the standard error
    rows: int
    freedom: float  # Welch's degrees of it


def estimate(units: Iterable[Unit], paired: bool, min_rows: int) -> tuple[list[Segment], int]:
    """The segments with enough rows, and how many had too few.

    A few equal outcomes would claim certainty, so each arm's variance gets one degree of freedom's
    worth of the variance within all arms.
    """
    arms: dict[str, dict[bool, list[float]]] = defaultdict(
        lambda: {True: []} if paired else {True: [], False: []}
    )
    for name, treated, outcome in units:
        arms[name][treated].append(outcome)
    usable = {
        name: [np.sort(arm) for arm in own.values()]
        for name, own in sorted(arms.items())
        if min(map(len, own.values())) >= min_rows
    }
    every = [arm for own in usable.values() for arm in own]
    pooled = sum(arm.var() * len(arm) for arm in every) / max(1, sum(len(arm) - 1 for arm in every))
    segments = []
    for name, own in usable.items():
        sizes = np.array([len(arm) for arm in own])
        variances = np.array([arm.var() + pooled / len(arm) for arm in own]) / sizes
        freedom = variances.sum() ** 2 / (variances**2 / sizes).sum() if pooled else math.inf
        effect = own[0].mean() - (0 if paired else own[1].mean())
        segments.append(
            Segment(
                name, float(effect), math.sqrt(variances.sum()), int(sizes.sum()), float(freedom)
            )
        )
    return segments, len(arms) - len(usable)


def read_units(path: Path, settings: AllocationSettings, left_out: Counter[str]) -> Iterator[Unit]:
    """Rows that give no unit are counted in `left_out`, by reason."""
    values = list(settings.score_fields or settings.outcome_field)
    fields = [
        settings.segment_field,
        *values,
        *[settings.treated_field] * (not settings.score_fields),
    ]
    names, seen = {fold(name) for name in fields}, set[str]()
    for line, row in read_rows(path, path.name, lambda header: not names.isdisjoint(header)):
        try:
            if isinstance(row, UnreadableError):
                raise row
            seen.update(name for name in fields if look_up(row, name) is not ABSENT)
            found = _unit(row, values, settings)
        except UnreadableError as problem:
            raise InputError(
                f"{path.name}, line {line} is unreadable ({problem}). {' and '.join(values)}"
                " must be empty, or numbers without separators for thousands."
            ) from None
        if isinstance(found, str):
            left_out[found] += 1
        else:
            yield found
    if missing := [name for name in fields if name not in seen]:
        raise InputError(
            f"No row of {path.name} has the field {missing[0]!r}. Correct [allocation]."
        )


def _unit(row: Fields, values: list[str], settings: AllocationSettings) -> Unit | str:
    def text(name: str) -> str | None:
        value = look_up(row, name)
        return None if value is ABSENT else next(iter(identifiers(value)), None)

    numbers = [_number(look_up(row, name)) for name in values]
    outcomes = [number for number in numbers if number is not None]
    if (segment := text(settings.segment_field)) is None:
        return "no_segment"
    if len(outcomes) < len(values):
        return "no_outcome"
    if settings.score_fields:
        return segment, True, outcomes[0] - outcomes[1]
    arm = (text(settings.treated_field) or "").casefold()
    for treated, spellings in [(True, settings.treated), (False, settings.control)]:
        if arm in map(str.casefold, spellings):
            return segment, treated, sum(outcomes)
    return "in_neither_arm"


def _number(value: object) -> float | None:
    word = str(value).strip().lower()
    if value is ABSENT or is_blank(value) or word in ("na", "n/a", "nan", "null"):
        return None
    number = _YES_OR_NO[word] if word in _YES_OR_NO else parse_number(value)
    if number is None or not abs(number) < _LARGEST:
        raise UnreadableError("not_a_number")
    return number
