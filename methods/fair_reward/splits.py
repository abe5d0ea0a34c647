"""Read the cases, and split them into training, validation and test sets."""

from typing import Any, NamedTuple

import numpy as np

from headwater.assets.training.cases import (
    Case,
    IndexedTable,
    features_in,
    from_feedback,
    from_table,
    inputs_of,
    needs_of,
    open_table,
    uniform_hash,
)
from headwater.errors import InputError
from headwater.methods.fair_reward.frontier import Dataset
from headwater.methods.fair_reward.groups import groups_of
from headwater.methods.fair_reward.settings import FairRewardSettings
from headwater.models.hub import ModelFiles
from headwater.models.tables import fit_encoding
from headwater.steps.contract import Context

_MIN_CASES = 5  # of each group, in each split
_VALIDATION_SHARE = 0.25  # of the cases that are not held out


class Splits(NamedTuple):
    cases: list[Case]  # all of them, even beyond `max_rows`
    train: list[Case]
    validation: list[Case]
    datasets: list[Dataset]  # for training, validation and test
    schema: dict[str, Any]  # the scorer's label and columns
    table: IndexedTable | None
    notes: list[str]


def read_cases(
    context: Context, settings: FairRewardSettings
) -> tuple[list[Case], IndexedTable | None, list[str]]:
    """Return the cases and, unless they come from feedback, their table and its feature columns."""
    file, label, subject = settings.table, settings.label, settings.subject_field
    if not (file and label):
        return from_feedback(context), None, []
    needed = needs_of(settings, "fair_reward") | {"fair_reward.sensitive": [settings.sensitive]}
    table = open_table(context, file, "fair_reward.table", "fair_reward", needed, subject)
    features = features_in(table, settings, settings.sensitive)
    cases = from_table(context, table, features, label, None, settings.positive)
    if not (features and cases):
        raise InputError(
            f"{file} has no row with features and a usable {label}. Unless its values are 1 and 0"
            " or the like, name the good one in fair_reward.positive."
        )
    return cases, table, features


def make_splits(
    context: Context, settings: FairRewardSettings, encoder: ModelFiles | None
) -> Splits:
    """Split and encode the cases. Raise InputError if a split lacks a group or a label."""
    cases, table, features = read_cases(context, settings)
    group_of = dict(zip(map(id, cases), groups_of(context, cases, settings), strict=True))
    train, validation, test = list[Case](), list[Case](), list[Case]()
    for case in cases:
        validates = uniform_hash(context, "validation", case.origin) < _VALIDATION_SHARE
        split = test if case.held_out else validation if validates else train
        if len(split) < settings.max_rows:
            split.append(case)
    schema: dict[str, Any] = {"classes": [settings.label, settings.positive]}
    if table:
        schema["columns"] = fit_encoding([case.fields for case in train], features)
    datasets = []
    for split in (train, validation, test):
        labels = np.array([case.label for case in split], float)
        groups = np.array([group_of[id(case)] for case in split])
        datasets.append(Dataset(inputs_of(context, split, schema, encoder), labels, groups))
    fewest = min((data.groups == group).sum() for data in datasets for group in (0, 1))
    if fewest < _MIN_CASES:
        raise InputError(
            f"fair_reward needs {_MIN_CASES} cases of each group to train on, to validate on and to"
            f" test on, and one split has {fewest}. Add rows, or check filter.test_share."
        )
    if len({case.label for case in train}) < 2:
        raise InputError("All of fair_reward's cases have one label. Check label and positive.")
    notes = list(table.notes) if table else []
    if unknown := int(np.isnan(list(group_of.values())).sum()):
        notes.append(f"{unknown:,} cases have no group. They count in all but the gap.")
    return Splits(cases, train, validation, datasets, schema, table, notes)
