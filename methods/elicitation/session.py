"""One person's choices among some items: the questions, the saved answers, and the utility."""

import json
import os
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from headwater.assets.data.indexing import admitted, index_entry
from headwater.assets.inputs.language_models import language_models
from headwater.assets.training.cases import open_table
from headwater.curation.intake.rows import Fields, folded
from headwater.errors import InputError
from headwater.hashing import digest
from headwater.methods.elicitation.items import load_items
from headwater.methods.elicitation.latent_space import fit_space
from headwater.methods.elicitation.prior import (
    MIN_READING_SCORE,
    Prior,
    prior_from_model,
    reading_score,
)
from headwater.methods.elicitation.settings import ElicitationSettings
from headwater.methods.elicitation.utility import Utility
from headwater.models.serving.columns import encode, number_of, text_of
from headwater.progress import log
from headwater.steps.contract import Context

_SOURCE = "elicitation"
_SIDES = ("chosen", "rejected")


class Session:
    """Resumes from the person's saved answers, and refits the utility after each new one."""

    def __init__(self, context: Context, settings: ElicitationSettings) -> None:
        self._context, self._settings, self._seed = context, settings, context.settings.seed
        self._path = context.workspace.folder / settings.answers
        self.index, self.ids, answers = self._load_answers()
        self.items = load_items(context, settings)
        self.space, self.space_kind = fit_space(
            self.items.all_inputs, settings.space, settings.dimensions, self._seed
        )
        sides = [encode(self.items.plan, [folded(a[side]) for a in answers]) for side in _SIDES]
        self._comparisons = np.stack(sides, 1)  # [answers, 2, features], the chosen item first
        self._skipped = self._comparisons[:0]

    @property
    def answered(self) -> int:
        return len(self._comparisons)

    @cached_property
    def prior(self) -> Prior | None:
        """What the model reads in the description, unless it is too weak to be believed."""
        if not self._settings.description.strip() or len(self.items.inputs) < 2:
            return None
        models = language_models(self._context)
        model = models.open(self._settings.model, "elicitation.model", minimized=False)
        if (score := reading_score(model)) < MIN_READING_SCORE:
            log.warning(
                f"The description is not used: elicitation.model scores {score:.2f} at reading"
                f" wishes, and needs {MIN_READING_SCORE:.2f}. Name a larger model, or an endpoint."
            )
            return None
        return prior_from_model(model, self._settings.description, self.items.features)

    @cached_property
    def utility(self) -> Utility:
        slopes = self.prior.slopes(self.items.inputs) if self.prior else None
        return Utility(self.space, self._comparisons, slopes)

    def next_question(self) -> tuple[int, int] | None:
        """Return the indices of two items to compare, or None once every pair has been asked."""
        if len(self.items.inputs) < 2:
            raise InputError(
                f"There is nothing to choose between: {len(self.items.inputs)} distinct items meet"
                " elicitation.limits. Loosen them, or check elicitation.items."
            )
        rng = np.random.default_rng([self._seed, self.answered, len(self._skipped)])
        excluded = np.vstack([self._comparisons, self._skipped])
        return self.utility.next_pair(self.items.inputs, excluded, rng)

    def answer(self, chosen: int, rejected: int) -> None:
        """Save an answer to disk at once. It holds the items' values, so the table may change."""
        sides = {"chosen": self._feature_values(chosen), "rejected": self._feature_values(rejected)}
        line = json.dumps(sides | {"person": self._settings.person, "number": self.answered + 1})
        with self._path.open("a+b") as file:
            file.seek(max(0, file.tell() - 1))
            separator = "" if file.read(1) in (b"", b"\n") else "\n"
            file.write(f"{separator}{line}\n".encode())
            file.flush()
            os.fsync(file.fileno())
        pair = self.items.inputs[None, [chosen, rejected]]
        self._comparisons = np.vstack([self._comparisons, pair])
        vars(self).pop("utility", None)

    def skip(self, first: int, second: int) -> None:
        self._skipped = np.vstack([self._skipped, self.items.inputs[None, [first, second]]])

    def best_items(self, count: int) -> list[dict[str, Any]]:
        scores = self.utility.predict(self.items.inputs)
        return [
            {"item": self.items.display(index)} | {key: float(scores[key][index]) for key in scores}
            for index in np.argsort(-scores["utility"], kind="stable")[:count]
        ]

    def agreement(self) -> float:
        """Return the share of the answers that the utility, which was fitted to them, repeats."""
        chosen, rejected = map(self.utility.predict, self._comparisons.swapaxes(0, 1))
        return float(np.mean(chosen["utility"] > rejected["utility"]))

    def feature_slopes(self) -> list[tuple[str, float]]:
        """Return each feature's slope in a ridge fit to the utility, the steepest first."""
        if len(inputs := self.items.inputs) < 2:
            return []
        centred, utilities = inputs - inputs.mean(0), self.utility.predict(inputs)["utility"]
        ridge = 0.01 * len(inputs) * np.eye(inputs.shape[1])
        slopes = np.linalg.solve(centred.T @ centred + ridge, centred.T @ utilities).tolist()
        return sorted(zip(self.items.features, slopes, strict=True), key=lambda pair: -abs(pair[1]))

    def _feature_values(self, index: int) -> dict[str, float | None]:
        values = {name: number_of(self.items.rows[index].get(name)) for name in self.items.features}
        return {name: None if np.isnan(value) else value for name, value in values.items()}

    def _load_answers(self) -> tuple[pl.DataFrame, list[str], list[Fields]]:
        """Return the index, the ids that shape the utility, and this person's answers in order."""
        context, person, file = self._context, self._settings.person, self._settings.answers
        # The description is indexed as a row of the person's, so that requests reach it.
        content = digest([self._settings.description, person])
        people = {"person": [person] if person else []}
        description = index_entry(context, _SOURCE, content, people, "headwater.toml", 0)
        index, usable = admitted(context, [description])
        if usable.is_empty():
            raise InputError(
                "elicitation.person is under a request, so nothing is learned about them. Remove"
                " the table [elicitation], or name someone else."
            )
        if not self._path.exists():
            return index, index["id"].to_list(), []
        setting = "elicitation.answers"
        table = open_table(context, file, setting, _SOURCE, {setting: _SIDES}, "person")
        answers = {}
        for row, line in table.index.select("id", "line").sort("line").iter_rows():
            answer = table.rows.get(row)
            if answer is not None and text_of(answer.get("person")) == text_of(person):
                if not all(isinstance(answer.get(side), dict) for side in _SIDES):
                    raise InputError(f"{file}, line {line} lacks one of its items. Remove it.")
                answers[row] = answer
        return pl.concat([index, table.index]), [*index["id"], *answers], list(answers.values())
