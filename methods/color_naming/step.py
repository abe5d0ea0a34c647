from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from headwater.assets.base.comparison import ModelComparison, require_reference_data
from headwater.methods.color_naming.settings import ColorNamingSettings
from headwater.steps.contract import Attempt, Check, Context, Files


class ColorNaming(ModelComparison[ColorNamingSettings]):
    """A model's colour words against the Information Bottleneck bound and the world's languages."""

    name = "color_naming"
    version = 1
    libraries = ("peft", "torch", "transformers")
    settings_class = ColorNamingSettings
    checks = (
        Check("no_collapse", "It uses several words. One alone would look efficient.", False),
    )
    headline = ("english.complexity", "english.loss", "chains.complexity", "chains.loss")
    sends_own_text = False

    def __init__(self, table: ColorNamingSettings) -> None:
        super().__init__(table, {})

    def prepare(self, context: Context) -> None:
        require_reference_data(self._folder(context) / "chips.csv", "color_naming.data")
        super().prepare(context)

    def parameters(self, context: Context) -> dict[str, Any]:
        files = sorted(self._folder(context).glob("*.csv"))
        hashes = {file.name: context.workspace.cache.digest_file(file) for file in files}
        return super().parameters(context) | {"contents": hashes}

    def compute(self, context: Context, attempt: Attempt) -> Files:
        from headwater.methods.color_naming.study import ColorStudy

        study = ColorStudy(self._folder(context), self.settings, context.settings.seed)
        results = {
            name: study.examine(name, self.open(context, name)) for name in self.roster(context)
        }
        overall = study.baselines()
        return self.conclude(context, attempt, results, overall, **study.page())

    def result(self, metrics: Mapping[str, float]) -> tuple[bool, str]:
        words = {
            "in English": metrics["english.words"],
            "at a chain's end": metrics.get("chains.words"),
        }
        counted = {where: count for where, count in words.items() if count is not None}
        told = " and ".join(f"{count:.1f} {where}" for where, count in counted.items())
        return min(counted.values()) >= 2, f"On average its number of words is {told}."

    def _folder(self, context: Context) -> Path:
        return context.workspace.folder / Path(self.settings.data).expanduser()
