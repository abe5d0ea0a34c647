"""One person's choices among some items: the questions, the saved answers, and the utility."""

import json
import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from headwater.assets.data.indexing import admitted, entry
from headwater.assets.inputs.language_models import language_models
from headwater.assets.training.cases import open_table
from headwater.curation.intake.rows import Fields, folded
from headwater.errors import InputError
from headwater.hashing import digest
from headwater.methods.elicitation.items import items_of
from headwater.methods.elicitation.prior import Prior, ask_for_a_prior
from headwater.methods.elicitation.settings import ElicitationSettings
from headwater.methods.elicitation.space import fit_space
from headwater.methods.elicitation.utility import Utility, imagined
from headwater.models.serving.columns import encode, number_of, text_of
from headwater.stats.intervals import Floats
from headwater.steps.contract import Context

SOURCE = "elicitation"

_SIDES = ("chosen", "rejected")


class Session:
    def __init__(self, context: Context, settings: ElicitationSettings) -> None:
        self._context, self._settings, self._seed = context, settings, context.settings.seed
        self._path = context.workspace.folder / settings.answers
        self.index, self.ids, answers = self._saved()
        self.items = items = items_of(context, settings)
        self.notes = list(items.notes)
        self.space, self.kind = fit_space(
            items.everything, settings.space, settings.dimensions, self._seed
        )
        self._asked = np.stack(
            [encode(items.plan, [own[side] for own in answers]) for side in _SIDES], 1
        )
        self._skipped = self._asked[:0]

    @property
    def answered(self) -> int:
        return len(self._asked)

    @cached_property
    def prior(self) -> Prior | None:
        settings = self._settings
        if not (
            settings.description.strip() and settings.prior_pairs and len(self.items.inputs) > 1
        ):
            return None
        model = language_models(self._context).open(
            settings.model, "elicitation.model", minimized=False
        )
        return ask_for_a_prior(model, settings.description, self.items.features)

    @cached_property
    def utility(self) -> Utility:
        known, random = self._asked, np.random.default_rng(self._seed)
        if self.prior:
            known = np.vstack(
                [imagined(self.prior, self.items.inputs, self._settings.prior_pairs, random), known]
            )
        return Utility(self.space, known)

    def question(self) -> tuple[int, int] | None:
        """The places of two items. None once every pair has been asked."""
        if len(self.items.inputs) < 2:
            raise InputError(
                f"There is nothing to choose between: {len(self.items.inputs)} distinct items meet"
                " elicitation.limits. Loosen them, or check elicitation.items."
            )
        random = np.random.default_rng([self._seed, self.answered, len(self._skipped)])
        return self.utility.ask(self.items.inputs, np.vstack([self._asked, self._skipped]), random)

    def answer(self, chosen: int, rejected: int) -> None:
        """It reaches the disk at once. It keeps the items' values, so the table may change."""
        sides = {
            side: self._numbers(at) for side, at in zip(_SIDES, (chosen, rejected), strict=True)
        }
        line = json.dumps(sides | {"person": self._settings.person, "number": self.answered + 1})
        with self._path.open("a+b") as file:
            file.seek(max(0, file.tell() - 1))
            file.write(b"\n" * (file.read(1) not in (b"", b"\n")) + line.encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
        self._asked = np.vstack([self._asked, self.items.inputs[None, [chosen, rejected]]])
        vars(self).pop("utility", None)

    def skip(self, first: int, second: int) -> None:
        self._skipped = np.vstack([self._skipped, self.items.inputs[None, [first, second]]])

    def best(self, count: int) -> list[dict[str, Any]]:
        found = self.utility.of(self.items.inputs)
        return [
            {"item": self.items.shown(at)} | {name: float(own[at]) for name, own in found.items()}
            for at in np.argsort(-found["utility"], kind="stable")[:count]
        ]

    def agreement(self) -> float:
        """The share of their answers that the utility gives too. It was fitted to them."""
        chosen, rejected = (self.utility.of(self._asked[:, side])["utility"] for side in (0, 1))
        return float(np.mean(chosen > rejected))

    def leanings(self) -> Iterator[tuple[str, float]]:
        """Each feature's slope in a linear fit to the utility, the steepest first."""
        inputs: Floats = self.items.inputs
        if len(inputs) > 1:
            gains = self.utility.of(inputs)["utility"]
            centred = inputs - inputs.mean(0)
            slopes = np.linalg.solve(
                centred.T @ centred + 0.01 * len(inputs) * np.eye(inputs.shape[1]),
                centred.T @ gains,
            )
            yield from sorted(
                zip(self.items.features, slopes.tolist(), strict=True), key=lambda own: -abs(own[1])
            )

    def _numbers(self, at: int) -> dict[str, float | None]:
        numbers = {name: number_of(self.items.rows[at].get(name)) for name in self.items.features}
        return {name: None if np.isnan(own) else own for name, own in numbers.items()}

    def _saved(self) -> tuple[pl.DataFrame, list[str], list[Mapping[str, Fields]]]:
        """The index, the ids that shape the utility, and this person's answers in their order."""
        context, settings = self._context, self._settings
        people, wish = (
            {"person": [settings.person] if settings.person else []},
            digest([settings.description, settings.person]),
        )
        index, usable = admitted(
            context, [entry(context, SOURCE, wish, people, "headwater.toml", 0)]
        )
        if usable.is_empty():
            raise InputError(
                "elicitation.person is under a request, so nothing is learned about them. Remove"
                " the table [elicitation], or name someone else."
            )
        if not self._path.exists():
            return index, index["id"].to_list(), []
        table = open_table(
            context,
            settings.answers,
            "elicitation.answers",
            SOURCE,
            {"elicitation.answers": _SIDES},
            "person",
        )
        lines = dict(table.index.select("id", "line").iter_rows())
        own = sorted(
            (
                row
                for row, f in table.rows.items()
                if text_of(f.get("person")) == text_of(settings.person)
            ),
            key=lines.__getitem__,
        )
        for row in own:
            if not all(isinstance(table.rows[row].get(side), dict) for side in _SIDES):
                raise InputError(
                    f"{settings.answers}, line {lines[row]} lacks one of its items. Remove it."
                )
        answers = [{side: folded(table.rows[row][side]) for side in _SIDES} for row in own]
        return pl.concat([index, table.index]), [*index["id"], *own], list(answers)
