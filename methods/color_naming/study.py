"""Put models, a plain learner and people's languages on one information plane."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from headwater.compute.protocols import LanguageModel
from headwater.methods.color_naming import color_words
from headwater.methods.color_naming.bottleneck import ColorSpace
from headwater.methods.color_naming.chips import ENGLISH, LANGUAGES, read_chips, read_namings
from headwater.methods.color_naming.color_words import Learner, Words, as_naming
from headwater.methods.color_naming.settings import ColorNamingSettings
from headwater.stats.intervals import Floats
from headwater.stats.jackknife import Measured, side_by_side

Results = dict[str, Measured | float]

_NEIGHBOUR = "Nearest neighbour"
_AT_LEAST_NONE = (0.0, np.inf)


class ColorStudy:
    def __init__(self, folder: Path, settings: ColorNamingSettings, seed: int) -> None:
        self._settings, self._seed, self._chips = settings, seed, read_chips(folder)
        self._space = ColorSpace(self._chips.lab, self._chips.prior)
        self._languages, self._speakers = (
            read_namings(folder / name, self._chips) if (folder / name).is_file() else {}
            for name in (LANGUAGES, ENGLISH)
        )
        self._english: dict[str, list[Words]] = {}
        self._chains: dict[str, list[list[Words]]] = {}

    def examine(self, name: str, model: LanguageModel) -> Results:
        srgb, wordings = self._chips.srgb, color_words.WORDINGS[: self._settings.wordings]
        named = self._english[name] = [
            color_words.name_in_english(model, srgb, own) for own in wordings
        ]
        found = self._describe("english", list(map(as_naming, named)))
        if (people := self._speakers.get("human")) is not None:
            distances = [self._space.distance(as_naming(own), people) for own in named]
            found["english.distance"] = Measured.mean(distances, (0, 1))
        return found | self._run_chains(
            name, lambda size: color_words.in_context_learner(model, srgb, size)
        )

    def baselines(self) -> dict[str, float]:
        chains = self._run_chains(
            _NEIGHBOUR, lambda _: color_words.nearest_neighbour(self._chips.lab)
        )
        found: Results = {f"neighbour.{key}": own for key, own in chains.items()}
        found |= self._describe("languages", list(self._languages.values()))
        if (people := self._speakers.get("human")) is not None:
            found |= self._describe("speakers", [people])
        found["ceiling"] = self._space.point(np.eye(len(self._chips.ids)))[1]
        return side_by_side({"": found}, [])

    def page(self) -> dict[str, Any]:
        def points(systems: Sequence[Words]) -> list[tuple[float, float]]:
            return [self._space.point(as_naming(own)) for own in systems]

        return {
            "bound": [(0.0, 0.0), *sorted(map(tuple, self._space.bound.tolist()))],
            "languages": list(map(self._space.point, self._languages.values())),
            "english": {name: points(own) for name, own in self._english.items()},
            "chains": {name: list(map(points, own)) for name, own in self._chains.items()},
            "maps": {name: self._painted(own[0]) for name, own in self._english.items()},
        }

    def _run_chains(self, name: str, learner_for: Callable[[int], Learner]) -> Results:
        """Every learner starts from the same random systems."""
        settings, chips = self._settings, len(self._chips.ids)
        chains = self._chains[name] = [
            color_words.chain(
                learner_for(size), chips, size, settings.generations, [self._seed, size, n]
            )
            for size, n in product(settings.words, range(settings.chains))
        ]
        found = self._describe("chains", [as_naming(own[-1]) for own in chains])
        for generation, systems in enumerate(zip(*chains, strict=True)):
            found[f"generation_{generation}.loss"] = float(np.mean(list(map(self._loss, systems))))
        if chains and (places := self._chips.places):
            turned = (color_words.rotations(own[-1], places) or [own[-1]] for own in chains)
            found["chains.rotated_loss"] = Measured.mean(
                [np.mean(list(map(self._loss, own))) for own in turned], _AT_LEAST_NONE
            )
        return found

    def _describe(self, prefix: str, namings: Sequence[Floats]) -> Results:
        measures: Mapping[str, Callable[[Floats], float]] = {
            "complexity": lambda own: self._space.point(own)[0],
            "accuracy": lambda own: self._space.point(own)[1],
            "loss": self._space.efficiency_loss,
            "words": lambda own: len(set(own.argmax(1))),
        }
        return {
            f"{prefix}.{name}": Measured.mean(list(map(measure, namings)), _AT_LEAST_NONE)
            for name, measure in measures.items()
            if namings
        }

    def _loss(self, words: Words) -> float:
        return self._space.efficiency_loss(as_naming(words))

    def _painted(self, words: Words) -> list[tuple[int, int, str]]:
        """Each chip's column and row, and the mean colour of the chips that share its word."""
        places = self._chips.places or []
        rows = sorted({row for row, _ in places})
        colours = (
            self._chips.srgb[words == word].mean(0).clip(0, 255).astype(int) for word in words
        )
        return [
            (column, rows.index(row), "#{:02x}{:02x}{:02x}".format(*colour))
            for (row, column), colour in zip(places, colours, strict=False)
        ]
