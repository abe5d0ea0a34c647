"""The `forgetting` step: measure how much of its training data a model still reveals."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from headwater.assets.base.memory_test import MemoryTest
from headwater.assets.inputs.references import ModelReference
from headwater.checks.forgetting import Finding, judge_forgetting
from headwater.errors import InputError
from headwater.settings.schema import Settings
from headwater.settings.unlearning import ForgettingSettings
from headwater.steps.contract import Attempt, Context, Files

if TYPE_CHECKING:
    from headwater.assets.training.forget_sets import ForgetSets
    from headwater.models.policy.causal_model import CausalModel


class Forgetting(MemoryTest):
    """Membership inference, extraction, canaries and utility, against any retrained control."""

    name = "forgetting"
    version = 1

    def __init__(self, settings: Settings, table: ForgettingSettings) -> None:
        self.settings = table
        models = {"forgetting.control": table.control, "forgetting.reference": table.reference}
        files = {"forgetting.members": table.members, "forgetting.holdout": table.holdout}
        files |= {f"forgetting.utility[{i}]": name for i, name in enumerate(table.utility)}
        super().__init__(settings, table, models, files)

    def compute(self, context: Context, attempt: Attempt) -> Files:
        from headwater.assets.training.forget_sets import from_file
        from headwater.models.policy.recall import readable
        from headwater.models.unlearning.examination import QuestionSets, measure_model, summarize

        if finding := self.nothing_to_test(context):
            return self.build_output(context, attempt, finding, {})
        table, sets = self.settings, self._sets(context)
        subject = ModelReference.named(context, self.model, "forgetting.model")
        control = table.control
        references = {
            "candidate": subject,
            "before": self.before_unlearning(context),
            "control": control and ModelReference.named(context, control, "forgetting.control"),
            "reference": self.base(context, subject),
        }
        models = {name: model.open(context) for name, model in references.items() if model}
        renderers = [model.renderer() for model in models.values()]
        limit = table.max_items or (64 if models["candidate"].device.type == "cpu" else 1000)
        utility = {"retain": sets.retain}
        for name in table.utility:
            utility[_label(name)] = from_file(context, name, "forgetting.utility")
        exam = QuestionSets(
            readable(sets.forget, renderers, limit),
            readable(sets.holdout, renderers, limit),
            {name: readable(questions, renderers, limit) for name, questions in utility.items()},
        )
        if not exam.members:
            finding = Finding("inconclusive", "There is no member that every model can read.")
            return self.build_output(context, attempt, finding, {})
        answers = {
            name: measure_model(model, f"the {name}", exam, table, utility=name != "reference")
            for name, model in models.items()
        }
        metrics = summarize(exam, answers) | self._exposure(context, subject, models)
        used = [*exam.members, *exam.holdout, *exam.kept["retain"]]
        return self.build_output(context, attempt, judge_forgetting(metrics, table), metrics, used)

    def _sets(self, context: Context) -> ForgetSets:
        """Return the questions to test on. The `forget` set holds the members."""
        from headwater.assets.training.forget_sets import (
            ForgetSets,
            from_file,
            sets_from_rows,
            sets_of,
        )

        if self.model == "unlearned_policy":
            sets = sets_of(context, context.current(self.model))
        elif self.model == "policy":
            rows = sets_from_rows(context, context.current(self.model))
            sets = ForgetSets(rows.retain, [], rows.holdout)
        elif self.settings.members:
            sets = ForgetSets([], [], [])
        else:
            raise InputError(
                "Set forgetting.members to a file of what forgetting.model trained on."
            )
        members = from_file(context, self.settings.members, "forgetting.members")
        holdout = from_file(context, self.settings.holdout, "forgetting.holdout")
        return ForgetSets(members or sets.forget, sets.retain, holdout or sets.holdout)

    def _exposure(
        self, context: Context, subject: ModelReference, models: dict[str, CausalModel]
    ) -> dict[str, float]:
        from headwater.models.unlearning.canaries import exposures
        from headwater.stats.intervals import mean

        policy = (self.before_unlearning(context) or subject).checkpoint
        if not (policy and (count := int(policy.metrics.get("canaries", 0)))):
            return {}
        metrics = {"canaries": float(count)}
        for name, model in models.items():
            exposure = mean(exposures(model, count, policy.fingerprint.parameters["seed"]))
            metrics |= exposure.named("exposure" if name == "candidate" else f"{name}.exposure")
            model.unload()
        return metrics


def _label(file: str) -> str:
    """Turn a file's name into part of a metric's name."""
    return "".join(c if c.isalnum() else "_" for c in Path(file).name.partition(".")[0])
