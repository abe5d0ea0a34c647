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


Studies = dict[str, list[Norm]]


def read_norms(path: Path, low_is_typical: list[str] | None) -> Studies:
    """Return the norms by study, sorted so that the order of the file's rows does not matter."""

    def parse(_: int, row: Fields) -> tuple[str, Norm]:
        names = identifiers(first(row, "study", "subdataset"))
        study = names[0] if names else path.name.partition(".")[0]
        flip = "rosch" in study.casefold() if low_is_typical is None else study in low_is_typical
        rating = number_in(first(row, "typicality", "rating"))
        item, category = text_in(row, "item").casefold(), text_in(row, "category").casefold()
        return study, Norm(item, category, -rating if flip else rating)

    studies = defaultdict(list)
    shape = "Each row has an `item`, its `category` and its `typicality`."
    for study, norm in sorted(read_each(path, {"item"}, shape, parse)):
        studies[study].append(norm)
    if unknown := sorted(set(low_is_typical or ()) - studies.keys()):
        raise InputError(f"{path.name} has no study {unknown[0]}. It has {', '.join(studies)}.")
    for study, norms in studies.items():
        if not 2 <= len({norm.category for norm in norms}) <= len(norms) / 3:
            raise InputError(
                f"{path.name}: {study} needs two categories or more, of three items on average."
            )
    return dict(studies)
