"""Measure the colour words of models, of a nearest-neighbour learner and of human languages."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from headwater.compute.protocols import LanguageModel
from headwater.curation.intake.rows import fold
from headwater.methods.color_naming import color_words, survey
from headwater.methods.color_naming.bottleneck import ColorSpace
from headwater.methods.color_naming.color_words import Learner, Words, as_naming, run_chain
from headwater.methods.color_naming.settings import ColorNamingSettings
from headwater.stats.intervals import Floats
from headwater.stats.jackknife import Jackknife, comparison_metrics

Results = dict[str, Jackknife | float]

_NON_NEGATIVE = (0.0, np.inf)


class ColorStudy:
    """Measures models on one set of chips, and keeps their words for the report's plots."""

    def __init__(self, folder: Path, settings: ColorNamingSettings, seed: int) -> None:
        self._settings, self._seed = settings, seed
        self._chips = survey.read_chips(folder)
        self._space = ColorSpace(self._chips.lab, self._chips.prior)
        self._languages = self._read_optional(folder / survey.LANGUAGES_FILE)
        self._recorded = self._read_optional(folder / survey.ENGLISH_FILE)
        self._speakers = self._recorded.pop("human", None)
        self._english: dict[str, list[Words]] = {}
        self._chains: dict[str, list[list[Words]]] = {}

    def measure_model(self, name: str, model: LanguageModel) -> Results:
        srgb, wordings = self._chips.srgb, color_words.WORDINGS[: self._settings.wordings]
        self._english[name] = [color_words.name_in_english(model, srgb, text) for text in wordings]
        namings = list(map(as_naming, self._english[name]))
        results = self._summarize("english", namings)
        if self._speakers is not None:
            distances = [self._space.distance(naming, self._speakers) for naming in namings]
            results["english.distance"] = Jackknife.mean(distances, (0, 1))
        learner_for = partial(color_words.in_context_learner, model, srgb)
        return results | self._run_chains(name, learner_for)

    def measure_baselines(self) -> dict[str, float]:
        neighbour = color_words.nearest_neighbour(self._chips.lab)
        chains = self._run_chains("Nearest neighbour", lambda _: neighbour)
        results: Results = {f"neighbour.{key}": value for key, value in chains.items()}
        results |= self._summarize("languages", list(self._languages.values()))
        if self._speakers is not None:
            results |= self._summarize("speakers", [self._speakers])
            for namer, naming in self._recorded.items():
                results |= self._summarize(prefix := f"recorded.{fold(namer)}", [naming])
                results[f"{prefix}.distance"] = self._space.distance(naming, self._speakers)
        results["ceiling"] = self._space.point(np.eye(len(self._chips.ids)))[1]
        return comparison_metrics({"": results}, [])

    def plots(self) -> dict[str, Any]:
        """Return what the report draws, for everything measured so far."""

        def points(systems: Sequence[Words]) -> list[tuple[float, float]]:
            return [self._space.point(as_naming(words)) for words in systems]

        return {
            "bound": [(0.0, 0.0), *sorted(map(tuple, self._space.bound.tolist()))],
            "languages": list(map(self._space.point, self._languages.values())),
            "english": {name: points(systems) for name, systems in self._english.items()},
            "chains": {name: list(map(points, chains)) for name, chains in self._chains.items()},
            "maps": {name: self._word_map(systems[0]) for name, systems in self._english.items()},
        }

    def _read_optional(self, path: Path) -> dict[str, Floats]:
        return survey.read_namings(path, self._chips) if path.is_file() else {}

    def _run_chains(self, name: str, learner_for: Callable[[int], Learner]) -> Results:
        """Run and measure one learner's chains. All learners start from the same random words."""
        settings, chips = self._settings, len(self._chips.ids)
        chains = self._chains[name] = [
            run_chain(learner_for(size), chips, size, settings.generations, [self._seed, size, n])
            for size, n in product(settings.words, range(settings.chains))
        ]
        finals = [chain[-1] for chain in chains]
        results = self._summarize("chains", list(map(as_naming, finals)))
        for generation, systems in enumerate(zip(*chains, strict=True)):
            results[f"generation_{generation}.loss"] = self._mean_loss(systems)
        if chains:
            is_right = color_words.learnability(learner_for, self._chips.lab, self._seed)
            results["chains.learned"] = Jackknife.mean(is_right, (0, 1))
        if chains and (cells := self._chips.cells):
            rotated = (color_words.rotations(words, cells) or [words] for words in finals)
            losses = list(map(self._mean_loss, rotated))
            results["chains.rotated_loss"] = Jackknife.mean(losses, _NON_NEGATIVE)
        return results

    def _summarize(self, prefix: str, namings: Sequence[Floats]) -> Results:
        if not namings:
            return {}
        complexity, accuracy = zip(*map(self._space.point, namings), strict=True)
        losses = list(map(self._space.efficiency_loss, namings))
        words = [len(set(naming.argmax(1))) for naming in namings]
        measures = {"complexity": complexity, "accuracy": accuracy, "loss": losses, "words": words}
        return {f"{prefix}.{key}": Jackknife.mean(measures[key], _NON_NEGATIVE) for key in measures}

    def _mean_loss(self, systems: Sequence[Words]) -> float:
        return float(np.mean([self._space.efficiency_loss(as_naming(words)) for words in systems]))

    def _word_map(self, words: Words) -> list[tuple[int, int, str]]:
        """Return each chip's column, its row, and the mean colour of the chips with its word."""
        srgb, cells = self._chips.srgb, self._chips.cells
        rows = sorted({row for row, _ in cells})
        colours = (srgb[words == word].mean(0).clip(0, 255).astype(int) for word in words)
        return [
            (column, rows.index(row), "#{:02x}{:02x}{:02x}".format(*colour))
            for (row, column), colour in zip(cells, colours, strict=False)
        ]
