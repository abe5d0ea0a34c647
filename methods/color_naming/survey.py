"""Read the colour chips, and the words that speakers of each language gave them."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from headwater.curation.intake.rows import Fields, UnreadableError
from headwater.curation.questions import number_in, read_each, text_in
from headwater.errors import InputError
from headwater.stats.intervals import Floats

CHIPS_FILE, LANGUAGES_FILE, ENGLISH_FILE = "chips.csv", "naming_counts.csv", "english_counts.csv"

_COORDINATES = ("l", "a", "b", "srgb_r", "srgb_g", "srgb_b")
_MAX_CHIPS, _MAX_TERMS = 2000, 1000


class Chips(NamedTuple):
    ids: list[str]
    lab: Floats
    srgb: Floats
    prior: Floats
    cells: list[tuple[str, int]]  # each chip's row and column in the Munsell grid, or empty


def read_chips(folder: Path) -> Chips:
    def parse(_: int, row: Fields) -> tuple[str, list[float], tuple[str, int] | None]:
        coordinates = [number_in(row.get(name)) for name in _COORDINATES]
        if (prior := number_in(row.get("prior", 1))) <= 0:
            raise UnreadableError("prior_is_not_positive")
        cell = (text_in(row, "row"), int(number_in(row["col"]))) if "col" in row else None
        return text_in(row, "chip"), [*coordinates, prior], cell

    shape = "Each row has a `chip`, its `L`, `a` and `b`, and its `srgb_r`, `srgb_g` and `srgb_b`."
    rows = sorted(read_each(folder / CHIPS_FILE, {"chip"}, shape, parse), key=lambda row: row[0])
    ids, numbers, cells = map(list, zip(*rows, strict=True))
    if not 8 <= len(set(ids)) == len(ids) <= _MAX_CHIPS:
        raise InputError(f"{CHIPS_FILE} must list from 8 to {_MAX_CHIPS:,} chips, each once.")
    values = np.array(numbers)
    prior = values[:, 6] / values[:, 6].sum()
    return Chips(ids, values[:, :3], values[:, 3:6], prior, cells if all(cells) else [])


def read_namings(path: Path, chips: Chips) -> dict[str, Floats]:
    """Return each language's naming. A chip that nobody named gets the terms' overall shares."""
    index_of = {chip: index for index, chip in enumerate(chips.ids)}

    def parse(_: int, row: Fields) -> tuple[str, str, int, float]:
        chip = text_in(row, "chip")
        if chip not in index_of or (count := number_in(row.get("count", 1))) < 0:
            raise UnreadableError("unknown_chip_or_negative_count")
        return text_in(row, "language", "namer"), text_in(row, "term"), index_of[chip], count

    counts: dict[str, dict[str, Floats]] = defaultdict(dict)
    shape = f"Each row has a `language`, a `chip` from {CHIPS_FILE}, a `term` and a `count`."
    for language, term, chip, count in read_each(path, {"term"}, shape, parse):
        counts[language].setdefault(term, np.zeros(len(index_of)))[chip] += count
        if len(counts[language]) > _MAX_TERMS or len(counts) > _MAX_TERMS:
            raise InputError(f"{path.name} has over {_MAX_TERMS:,} languages, or terms in one.")
    namings = {}
    for language, terms in sorted(counts.items()):
        if (table := np.column_stack(list(terms.values()))).any():
            filled = np.where(table.any(1, keepdims=True), table, table.sum(0))
            namings[language] = filled / filled.sum(1, keepdims=True)
    return namings
