"""Load the items to choose among: a table's rows, or a model's versions in the registry."""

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
from headwater.models.tables import fit_encoding, is_numeric
from headwater.settings.gate import SIGNS
from headwater.stats.intervals import Floats
from headwater.steps.contract import Context

_WRITING_METRICS = ("writing_length", "writing_repetition", "writing_divergence")
_VERSION_FEATURES = ("accuracy", "auc", "reward", "score", *_WRITING_METRICS)  # by default


@dataclass(frozen=True)
class Items:
    """The distinct items that meet the limits, as encoded `inputs` and as `rows`."""

    plan: Plan
    all_inputs: Floats  # every distinct item whatever the limits, to fit the latent space on
    inputs: Floats
    rows: list[Fields]
    extra_columns: list[str]  # shown beside the features
    notes: list[str]

    @property
    def features(self) -> list[str]:
        return [column["name"] for column in self.plan]

    def display(self, index: int) -> dict[str, Any]:
        """Return what a person is shown of an item."""
        row, names = self.rows[index], [*self.extra_columns, *self.features]
        return {name: None if row.get(name) is None else str(row[name]) for name in names}


def load_items(context: Context, settings: ElicitationSettings) -> Items:
    """Read and encode the items. A missing value is encoded as the mean, and meets no limit."""
    limits = [(fold(column), SIGNS[sign], bound) for column, sign, bound in settings.bounds]
    limited = [column for column, _, _ in limits]
    if asset := settings.registry:
        rows = list(map(folded, registered_versions(context, asset)))
        title, notes = ["version"], []
        defaults = [name for name in _VERSION_FEATURES if any(name in row for row in rows)]
    else:
        title = [settings.title] if settings.title else []
        needed = {"features": settings.features, "title": title, "limits": limited}
        needed = {f"elicitation.{setting}": columns for setting, columns in needed.items()}
        path = file_named(context, settings.items, "elicitation.items")
        sheet = read_table(path, needed, context.settings.checks.max_unreadable_share)
        rows, title, notes = list(sheet.rows.values()), list(map(fold, title)), sheet.notes
        defaults = [name for name in sheet.columns if name not in title and is_numeric(rows, name)]
        if not (settings.features or defaults):
            raise InputError(f"{settings.items} has no numeric column to learn from. Add one.")
    features = list(dict.fromkeys(map(fold, settings.features))) or defaults
    for name in [*features, *limited]:
        if rows and not is_numeric(rows, name):
            raise InputError(
                f"The items have no numbers in {name}. Check elicitation.features and limits."
            )

    def meets_limits(row: Fields) -> bool:
        return all(compare(number_of(row.get(name)), bound) for name, compare, bound in limits)

    rows.sort(key=lambda row: repr([row.get(name) for name in [*features, *title]]))
    plan = fit_encoding(rows, features if rows else [], flags=False)
    inputs = encode(plan, rows)
    if not plan:
        return Items(plan, inputs, inputs[:0], [], title + limited, notes)
    eligible = np.flatnonzero(list(map(meets_limits, rows)))
    kept = eligible[np.unique(inputs[eligible], axis=0, return_index=True)[1]]
    shown = [rows[index] for index in kept]
    return Items(plan, np.unique(inputs, axis=0), inputs[kept], shown, title + limited, notes)
