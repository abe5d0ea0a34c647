"""The items to choose among: a table's rows, or a model's versions in the registry."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from headwater.assets.inputs.files import file_named
from headwater.audit.versions import registered_versions
from headwater.curation.intake.rows import Fields, fold, folded
from headwater.curation.tables import read_table
from headwater.errors import InputError
from headwater.methods.elicitation.settings import ElicitationSettings
from headwater.models.serving.columns import Plan, encode, number_of
from headwater.models.tables import fitted_plan, is_numeric
from headwater.settings.gate import SIGNS
from headwater.stats.intervals import Floats
from headwater.steps.contract import Context

_USUAL_METRICS = (
    "accuracy",
    "auc",
    "reward",
    "score",
    "writing_length",
    "writing_repetition",
    "writing_divergence",
)


@dataclass(frozen=True)
class Items:
    plan: Plan
    everything: Floats  # every distinct item, for the space
    inputs: Floats  # those within the limits
    rows: list[Fields]  # of the same
    others: list[str]  # the columns that are shown beside the features
    notes: list[str]

    @property
    def features(self) -> list[str]:
        return [column["name"] for column in self.plan]

    def shown(self, at: int) -> dict[str, Any]:
        row, names = self.rows[at], dict.fromkeys([*self.others, *self.features])
        return {name: None if row.get(name) is None else str(row[name]) for name in names}


def items_of(context: Context, settings: ElicitationSettings) -> Items:
    """An item with a gap takes the mean there, but meets no limit on that column."""
    limits = [(fold(column), SIGNS[sign], bar) for column, sign, bar in settings.bounds]
    named = {
        "features": settings.features,
        "title": [settings.title] if settings.title else [],
        "limits": [own[0] for own in limits],
    }
    if asset := settings.registry:
        rows, notes, title = (
            [folded(own) for own in registered_versions(context, asset)],
            [],
            ["version"],
        )
        usual = [name for name in _USUAL_METRICS if any(name in row for row in rows)]
    else:
        path, title = (
            file_named(context, settings.items, "elicitation.items"),
            list(map(fold, named["title"])),
        )
        sheet = read_table(
            path,
            {f"elicitation.{k}": own for k, own in named.items()},
            context.settings.checks.max_unreadable_share,
        )
        rows, notes = list(sheet.rows.values()), sheet.notes
        usual = [name for name in sheet.columns if name not in title and is_numeric(rows, name)]
        if not (settings.features or usual):
            raise InputError(
                f"{settings.items} has no numeric column to learn a preference on. Check it."
            )
    features = list(dict.fromkeys(map(fold, settings.features))) or usual
    for name in [*features, *named["limits"]] if rows else ():
        if not is_numeric(rows, name):
            raise InputError(
                f"The items have no numbers in {name}. Check elicitation.features and limits."
            )
    rows.sort(key=lambda row: repr([row.get(name) for name in [*features, *title]]))
    plan = fitted_plan(rows, features if rows else [], flags=False)
    inputs = encode(plan, rows)
    within = [
        at
        for at, row in enumerate(rows)
        if all(test(number_of(row.get(n)), bar) for n, test, bar in limits)
    ]
    distinct = (
        [within[at] for at in np.unique(inputs[within], axis=0, return_index=True)[1]]
        if plan
        else []
    )
    everything = np.unique(inputs, axis=0) if plan else inputs
    return Items(
        plan,
        everything,
        inputs[distinct],
        [rows[at] for at in distinct],
        title + list(named["limits"]),
        notes,
    )
