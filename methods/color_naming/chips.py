"""Read what people have said about concepts and colours. None of it is shipped."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from headwater.curation.intake.rows import Fields, UnreadableError
from headwater.curation.questions import number_in, read_each, text_in
from headwater.errors import InputError
from headwater.stats.intervals import Floats

CHIPS, LANGUAGES, ENGLISH = "chips.csv", "naming_counts.csv", "english_counts.csv"

_MAX_CHIPS, _MAX_TERMS = 2000, 1000


class Chips(NamedTuple):
    ids: list[str]
    lab: Floats
    srgb: Floats
    prior: Floats
    places: list[tuple[str, int]] | None  # each one's row and column in the Munsell grid


def read_chips(folder: Path) -> Chips:
    def read(_: int, row: Fields) -> tuple[str, list[float], tuple[str, int] | None]:
        values = [
            number_in(row.get(name)) for name in ("l", "a", "b", "srgb_r", "srgb_g", "srgb_b")
        ]
        if (prior := number_in(row.get("prior", 1))) <= 0:
            raise UnreadableError("prior_is_not_positive")
        place = (text_in(row, "row"), int(number_in(row["col"]))) if "col" in row else None
        return text_in(row, "chip"), [*values, prior], place

    shape = "Each row has a `chip`, its `L`, `a` and `b`, and its `srgb_r`, `srgb_g` and `srgb_b`."
    rows = sorted(read_each(folder / CHIPS, {"chip"}, shape, read), key=lambda own: own[:2])
    ids, values = [own[0] for own in rows], np.array([own[1] for own in rows])
    if not 8 <= len(set(ids)) == len(ids) <= _MAX_CHIPS:
        raise InputError(f"{CHIPS} must list from 8 to {_MAX_CHIPS:,} chips, each once.")
    places = [own[2] for own in rows if own[2]]
    prior = values[:, 6] / values[:, 6].sum()
    return Chips(
        ids, values[:, :3], values[:, 3:6], prior, places if len(places) == len(ids) else None
    )


def read_namings(path: Path, chips: Chips) -> dict[str, Floats]:
    """Each language's [chips, terms]. A chip that nobody named gets its terms' overall shares."""
    place = {chip: at for at, chip in enumerate(chips.ids)}

    def read(_: int, row: Fields) -> tuple[str, str, int, float]:
        if (chip := text_in(row, "chip")) not in place or (
            count := number_in(row.get("count", 1))
        ) < 0:
            raise UnreadableError("unknown_chip_or_negative_count")
        return text_in(row, "language", "namer"), text_in(row, "term"), place[chip], count

    counts: dict[str, dict[str, Floats]] = defaultdict(
        lambda: defaultdict(lambda: np.zeros(len(place)))
    )
    shape = f"Each row has a `language`, a `chip` from {CHIPS}, a `term` and a `count`."
    for language, term, chip, count in read_each(path, {"term"}, shape, read):
        counts[language][term][chip] += count
        if len(counts[language]) > _MAX_TERMS or len(counts) > _MAX_TERMS:
            raise InputError(f"{path.name} has over {_MAX_TERMS:,} languages, or terms in one.")
    tables = {name: np.column_stack(list(terms.values())) for name, terms in sorted(counts.items())}
    filled = {
        k: np.where(v.any(1, keepdims=True), v, v.sum(0)) for k, v in tables.items() if v.any()
    }
    return {name: own / own.sum(1, keepdims=True) for name, own in filled.items()}
