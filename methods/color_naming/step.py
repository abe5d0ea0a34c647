"""The step that builds `color_naming`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from headwater.assets.base.comparison import ModelComparison, require_reference_data
from headwater.methods.color_naming.settings import ColorNamingSettings
from headwater.steps.contract import Attempt, Check, Context, Files

_LEARNED = 0.8  # the share of a nearest neighbour's accuracy at which a model counts as a learner


def is_learner(metrics: Mapping[str, float]) -> bool:
    """Say whether the model learns words from examples well enough for its chains to count."""
    return metrics.get("chains.learned", 1) >= _LEARNED * metrics.get("neighbour.chains.learned", 0)


class ColorNaming(ModelComparison[ColorNamingSettings]):
    """A model's colour words against the Information Bottleneck bound and the world's languages."""

    name = "color_naming"
    version = 2
    libraries = ("peft", "torch", "transformers")
    settings_class = ColorNamingSettings
    checks = (Check("no_collapse", "The model uses at least two colour words.", blocking=False),)
    headline = ("english.complexity", "english.loss", "chains.complexity", "chains.loss")
    sends_own_text = False

    def __init__(self, settings: ColorNamingSettings) -> None:
        super().__init__(settings, {})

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
        names = self.models_to_run(context)
        results = {name: study.measure_model(name, self.open(context, name)) for name in names}
        baselines = study.measure_baselines()
        return self.build_output(context, attempt, results, baselines, **study.plots())

    def result(self, metrics: Mapping[str, float]) -> tuple[bool, str]:
        """Fail a collapse to one word, which would otherwise look perfectly efficient."""
        counts = {"in English": metrics["english.words"]}
        if "chains.words" in metrics:
            counts["at a chain's end"] = metrics["chains.words"]
        summary = " and ".join(f"{count:.1f} {where}" for where, count in counts.items())
        message = f"The model's mean number of words is {summary}."
        if not is_learner(metrics):
            message += " Its chains are uninformative: it cannot learn four words from examples."
        return min(counts.values()) >= 2, message

    def _folder(self, context: Context) -> Path:
        return context.workspace.folder / Path(self.settings.data).expanduser()
