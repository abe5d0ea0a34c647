"""Look up each case's group in the user's files. It is stored nowhere, and never quoted."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from headwater.assets.training.cases import Case
from headwater.curation.intake.files import find_files
from headwater.curation.intake.formats.detection import read_rows
from headwater.curation.intake.paths import ABSENT, look_up
from headwater.curation.intake.rows import UnreadableError, fold
from headwater.errors import InputError
from headwater.methods.fair_reward.settings import FairRewardSettings
from headwater.models.serving.columns import text_of
from headwater.stats.intervals import Floats
from headwater.steps.contract import Context


def groups_of(context: Context, cases: Sequence[Case], settings: FairRewardSettings) -> Floats:
    """Return each case's group as 0 or 1, or NaN where it is missing."""
    if settings.table:
        values = [text_of(case.fields.get(fold(settings.sensitive))) for case in cases]
    else:
        by_row = dict(_read_from_sources(context, settings.sensitive))
        values = [text_of(by_row.get(case.origin.id)) for case in cases]
    known = sorted(set(values) - {None}, key=str)
    first = text_of(settings.protected) if settings.protected else next(iter(known), None)
    if len(known) < 2 or first not in known:
        raise InputError(
            f"fair_reward needs two groups, and {settings.sensitive} gives {min(len(known), 1)}."
            " Check fair_reward.sensitive and fair_reward.protected."
        )
    if len(known) > 2 and not settings.protected:
        raise InputError(
            f"{settings.sensitive} has {len(known):,} values. Name one in fair_reward.protected, to"
            " be set against all the others."
        )
    return np.array([np.nan if value is None else float(value != first) for value in values])


def refuse_stored_group(context: Context, sensitive: str) -> None:
    """Raise InputError if a source would copy the sensitive field into its rows."""
    for name, source in context.settings.sources.items():
        if fold(sensitive) in map(fold, [source.segment_field or "", *source.fields.values()]):
            raise InputError(
                f"The source {name} reads {sensitive} into its rows, which are exported. It is"
                " fair_reward.sensitive, so take it out of segment_field and fields."
            )


def _read_from_sources(context: Context, field: str) -> Iterator[tuple[str, Any]]:
    """Yield each row's id and `field`, skipping files that have gone or changed since `raw`."""
    raw, names = context.current("raw"), {fold(field), fold(field.split(".")[0])}
    index = context.table(raw, "index")
    hashes = {(file["source"], file["path"]): file["sha256"] for file in raw.details["files"]}

    def has_field(columns: Any) -> bool:
        return not names.isdisjoint(columns)

    for name, source in context.settings.sources.items():
        for file, path in find_files(context.workspace.folder, source).items():
            if not isinstance(path, Path):
                continue
            if hashes.get((name, file)) != context.workspace.cache.digest_file(path):
                continue
            rows = read_rows(path, file, has_field, source.encoding, source.sheet)
            values = {n: look_up(r, field) for n, r in rows if not isinstance(r, UnreadableError)}
            for row, line in index.filter(source=name, file=file).select("id", "line").iter_rows():
                if values.get(line, ABSENT) is not ABSENT:
                    yield row, values[line]
