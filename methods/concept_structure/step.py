from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headwater.assets.base.comparison import ModelComparison, labels_for, require_reference_data
from headwater.assets.training.recipes import replay
from headwater.errors import InputError
from headwater.methods.concept_structure.settings import ConceptStructureSettings
from headwater.steps.contract import Attempt, Check, Context, Files

if TYPE_CHECKING:
    from headwater.methods.concept_structure.norms import Norm
    from headwater.models.policy.trainer import Trainer
    from headwater.stats.jackknife import Measured

    Studies = Mapping[str, Sequence[Norm]]


class ConceptStructure(ModelComparison[ConceptStructureSettings]):
    """How far a model's layers group concepts as people do, and what they trade for compression."""

    name = "concept_structure"
    version = 1
    libraries = ("scikit-learn", "torch", "transformers")
    settings_class = ConceptStructureSettings
    checks = (Check("finds_categories", "Its clusters agree with people's beyond chance.", False),)
    headline = ("ami", "static_ami", "typicality")

    def __init__(self, table: ConceptStructureSettings) -> None:
        super().__init__(table, {"norms": table.norms})
        if table.every_steps:
            self.inputs = ("policy", "relabelled")

    def prepare(self, context: Context) -> None:
        require_reference_data(self._path(context), "concept_structure.norms")
        access = context.settings.language_models
        if any(name in access and access[name].url for name in self.models):
            raise InputError("concept_structure reads a model's layers, so it needs a local one.")
        super().prepare(context)

    def compute(self, context: Context, attempt: Attempt) -> Files:
        from headwater.methods.concept_structure.norms import read_norms

        read = read_norms(self._path(context), self.settings.low_is_typical)
        labels = labels_for(list(read))
        studies = {labels[name]: norms for name, norms in read.items()}
        results = {
            name: self._measure(context, *self._load(context, name), studies)
            for name in self.roster(context)
        }
        # A policy that an erasure took over was not trained on the rows as they now are.
        can_replay = self.settings.every_steps and not context.current("policy").details.get(
            "adopted"
        )
        course = self._course(context, attempt, studies) if can_replay else {}
        overall = {
            f"step_{step}.{key}": value
            for step, own in course.items()
            for key, value in own.items()
        }
        return self.conclude(context, attempt, results, overall, studies=labels, course=course)

    def result(self, metrics: Mapping[str, float]) -> tuple[bool, str]:
        told = "At its best layer the AMI is {ami:.2f} ({ami_low:.2f} to {ami_high:.2f})."
        return metrics["ami_low"] > 0, told.format(**metrics)

    def _path(self, context: Context) -> Path:
        return context.workspace.folder / Path(self.settings.norms).expanduser()

    def _load(self, context: Context, name: str) -> tuple[Any, Any]:
        """It need be no language model: an encoder has layers too."""
        from headwater.models.loading import load_model

        contender = self.local(context, name)
        assert contender is not None
        own = contender.open(context)
        model = (
            own.model
            if own.checkpoint
            else load_model(own.files, "AutoModel", own.device, own.dtype)
        )
        return model, own.tokenizer

    def _measure(
        self, context: Context, model: Any, tokenizer: Any, studies: Studies
    ) -> dict[str, Measured | float]:
        """Each study by itself, since their scales differ. The largest also gives the headline."""
        import numpy as np

        from headwater.methods.concept_structure.concepts import embed, measure

        words = sorted({word for norms in studies.values() for own in norms for word in own[:2]})
        states, place = embed(model, tokenizer, words), {word: at for at, word in enumerate(words)}
        found = {}
        for study, norms in studies.items():
            items, categories, typicality = zip(*norms, strict=True)
            own, names = (states[:, [place[word] for word in each]] for each in (items, categories))
            found[study] = measure(
                own,
                names,
                np.array(categories),
                np.array(typicality),
                self.settings.beta,
                context.settings.seed,
            )
        largest = found[max(studies, key=lambda study: len(studies[study]))]
        each_study = {
            f"{study}.{key}": value for study, own in found.items() for key, value in own.items()
        }
        return {key: largest[key] for key in (*self.headline, "peak_layer")} | each_study

    def _course(
        self, context: Context, attempt: Attempt, studies: Studies
    ) -> dict[int, dict[str, float]]:
        from headwater.stats.jackknife import side_by_side

        course: dict[int, dict[str, float]] = {}
        largest = dict([max(studies.items(), key=lambda study: len(study[1]))])

        def watch(trainer: Trainer, step: int) -> None:
            if step % (self.settings.every_steps or 1) == 0 and step not in course:
                with trainer.precision():
                    found = self._measure(context, trainer.model, trainer.tokenizer, largest)
                course[step] = side_by_side(
                    {"": {k: found[k] for k in ("ami", "typicality", "peak_layer")}}, []
                )
                context.tracker.log_metrics(
                    attempt.run_id, {f"training.{k}": v for k, v in course[step].items()}, step
                )

        replay(context, watch)
        return course
