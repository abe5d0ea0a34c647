"""Which of two groups each case is in. It is looked up where it lies, and stored nowhere."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from headwater.assets.training.cases import Case
from headwater.curation.intake.files import find_files
from headwater.curation.intake.formats.detection import read_rows
from headwater.curation.intake.rows import ABSENT, UnreadableError, fold, look_up
from headwater.errors import InputError
from headwater.methods.fair_reward.settings import FairRewardSettings
from headwater.models.serving.columns import text_of
from headwater.stats.intervals import Floats
from headwater.steps.contract import Context


def groups_of(context: Context, cases: Sequence[Case], settings: FairRewardSettings) -> Floats:
    """0, 1, or NaN where it is missing. No message names a group."""
    if settings.table:
        values = [text_of(case.fields.get(fold(settings.sensitive))) for case in cases]
    else:
        found = _in_the_sources(context, settings.sensitive)
        values = [text_of(found.get(case.origin.id)) for case in cases]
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
    return np.array([np.nan if own is None else float(own != first) for own in values])


def require_kept_apart(context: Context, sensitive: str) -> None:
    for name, source in context.settings.sources.items():
        if fold(sensitive) in map(fold, [source.segment_field or "", *source.fields.values()]):
            raise InputError(
                f"The source {name} reads {sensitive} into its rows, which are exported. It is"
                " fair_reward.sensitive, so take it out of segment_field and fields."
            )


def _in_the_sources(context: Context, field: str) -> dict[str, Any]:
    """By row. A file that is gone, or has changed since `raw` read it, says nothing."""
    raw, found = context.current("raw"), dict[str, Any]()
    index, names = context.table(raw, "index"), {fold(field), fold(field.split(".")[0])}
    read = {(own["source"], own["path"]): own["sha256"] for own in raw.details["files"]}
    for name, source in context.settings.sources.items():
        for file, path in find_files(context.workspace.folder, source).items():
            if read.get((name, file)) == context.workspace.cache.digest_file(path):
                rows = read_rows(
                    path, file, lambda own: not names.isdisjoint(own), source.encoding, source.sheet
                )
                values = {
                    n: look_up(own, field)
                    for n, own in rows
                    if not isinstance(own, UnreadableError)
                }
                places = index.filter(source=name, file=file).select("id", "line").iter_rows()
                found |= {
                    row: values[n] for row, n in places if values.get(n, ABSENT) is not ABSENT
                }
    return found
