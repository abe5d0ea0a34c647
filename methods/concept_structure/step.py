"""The step that builds `concept_structure`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headwater.assets.base.comparison import ModelComparison, labels_for, require_reference_data
from headwater.assets.training.recipes import replay
from headwater.errors import InputError
from headwater.methods.concept_structure.settings import ConceptStructureSettings
from headwater.steps.contract import Attempt, Check, Context, Files

if TYPE_CHECKING:
    from headwater.methods.concept_structure.norms import Studies
    from headwater.models.policy.trainer import Trainer


class ConceptStructure(ModelComparison[ConceptStructureSettings]):
    """How far a model's layers group concepts as people do, and what they trade for compression."""

    name = "concept_structure"
    version = 2
    libraries = ("scikit-learn", "torch", "transformers")
    settings_class = ConceptStructureSettings
    checks = (Check("finds_categories", "Clusters match people's categories above chance.", False),)
    headline = ("ami", "static_ami", "typicality")

    def __init__(self, settings: ConceptStructureSettings) -> None:
        super().__init__(settings, {"norms": settings.norms})
        if settings.every_steps:
            self.inputs = ("policy", "relabelled")

    def prepare(self, context: Context) -> None:
        require_reference_data(self._norms_path(context), "concept_structure.norms")
        access = context.settings.language_models
        if any(name in access and access[name].url for name in self.models):
            raise InputError("concept_structure reads a model's layers, so it needs a local one.")
        super().prepare(context)

    def compute(self, context: Context, attempt: Attempt) -> Files:
        from headwater.methods.concept_structure.clustering import Results, measure_studies
        from headwater.methods.concept_structure.norms import read_norms

        norms = read_norms(self._norms_path(context), self.settings.low_is_typical)
        labels = labels_for(list(norms))
        studies = {label: norms[name] for name, label in labels.items()}
        largest = max(studies, key=lambda study: len(studies[study]))
        results: dict[str, Results] = {}
        for name in self.models_to_run(context):
            by_study = measure_studies(*self._load(context, name), studies, context.settings.seed)
            results[name] = {key: by_study[largest][key] for key in (*self.headline, "peak_layer")}
            for study, measures in by_study.items():
                results[name] |= {f"{study}.{key}": value for key, value in measures.items()}
        curve = {}
        # A policy carried over by an erasure was not trained on the present rows, so has no replay.
        if self.settings.every_steps and not context.current("policy").details.get("adopted"):
            curve = self._training_curve(context, attempt, {largest: studies[largest]})
        overall = {f"step_{step}.{key}": curve[step][key] for step in curve for key in curve[step]}
        return self.build_output(context, attempt, results, overall, studies=labels, curve=curve)

    def result(self, metrics: Mapping[str, float]) -> tuple[bool, str]:
        message = "At the best layer the AMI is {ami:.2f} ({ami_low:.2f} to {ami_high:.2f})."
        return metrics["ami_low"] > 0, message.format(**metrics)

    def _norms_path(self, context: Context) -> Path:
        return context.workspace.folder / Path(self.settings.norms).expanduser()

    def _load(self, context: Context, name: str) -> tuple[Any, Any]:
        """Return a model and its tokenizer. A pretrained one needs no head, so encoders work."""
        from headwater.models.loading import load_model

        reference = self.local(context, name)
        assert reference is not None
        opened = reference.open(context)
        if opened.checkpoint:
            return opened.model, opened.tokenizer
        return load_model(opened.files, "AutoModel", opened.device, opened.dtype), opened.tokenizer

    def _training_curve(
        self, context: Context, attempt: Attempt, study: Studies
    ) -> dict[int, dict[str, float]]:
        """Retrain the policy's first shard, and return one study's metrics by training step."""
        from headwater.methods.concept_structure.clustering import measure_studies
        from headwater.stats.jackknife import comparison_metrics

        curve: dict[int, dict[str, float]] = {}
        seed = context.settings.seed

        def measure(trainer: Trainer, step: int) -> None:
            if step % (self.settings.every_steps or 1) or step in curve:
                return
            with trainer.precision():
                [results] = measure_studies(trainer.model, trainer.tokenizer, study, seed).values()
            tracked = {key: results[key] for key in ("ami", "typicality", "peak_layer")}
            curve[step] = comparison_metrics({"": tracked}, [])
            logged = {f"training.{key}": value for key, value in curve[step].items()}
            context.tracker.log_metrics(attempt.run_id, logged, step)

        replay(context, measure)
        return curve
