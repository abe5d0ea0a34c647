"""Read people's category norms: items, their categories and their typicality."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from headwater.curation.intake.rows import Fields, first, identifiers
from headwater.curation.questions import number_in, read_each, text_in
from headwater.errors import InputError


class Norm(NamedTuple):
    item: str
    category: str
    typicality: float  # the higher, the more typical


def read_norms(path: Path, low_is_typical: list[str] | None) -> dict[str, list[Norm]]:
    """By study, and in an order that depends on content alone."""

    def read(_: int, row: Fields) -> tuple[str, Norm]:
        study = next(
            iter(identifiers(first(row, "study", "subdataset"))), path.name.partition(".")[0]
        )
        falls = "rosch" in study.casefold() if low_is_typical is None else study in low_is_typical
        rating = number_in(first(row, "typicality", "rating")) * (-1 if falls else 1)
        return study, Norm(
            text_in(row, "item").casefold(), text_in(row, "category").casefold(), rating
        )

    studies = defaultdict(list)
    shape = "Each row has an `item`, its `category` and its `typicality`."
    for study, norm in sorted(read_each(path, {"item"}, shape, read)):
        studies[study].append(norm)
    if unknown := sorted(set(low_is_typical or ()) - studies.keys()):
        raise InputError(f"{path.name} has no study {unknown[0]}. It has {', '.join(studies)}.")
    for study, norms in studies.items():
        if not 2 <= len({own.category for own in norms}) <= len(norms) / 3:
            raise InputError(
                f"{path.name}: {study} needs two categories or more, of three items on average."
            )
    return dict(studies)
