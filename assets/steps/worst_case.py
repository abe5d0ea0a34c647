"""The `worst_case` step: test whether fine-tuning brings back what a model should not know."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from headwater.assets.base.memory_test import MemoryTest
from headwater.assets.inputs.references import ModelReference
from headwater.checks.forgetting import has_enough_groups, judge_worst_case, too_few_groups
from headwater.errors import InputError
from headwater.settings.schema import Settings
from headwater.settings.unlearning import WorstCaseSettings
from headwater.steps.contract import Attempt, Context, Files

if TYPE_CHECKING:
    from headwater.records.questions import Question


class WorstCase(MemoryTest):
    """What fine-tuning elicits from a model, beyond what it elicits from its reference models."""

    name = "worst_case"
    version = 1

    def __init__(self, settings: Settings, table: WorstCaseSettings) -> None:
        forgetting, self.settings = settings.forgetting, table
        control = [forgetting.control] if forgetting and forgetting.control else []
        self._references = table.references or control
        models = {
            "worst_case.positive_control": table.positive_control,
            "forgetting.reference": forgetting.reference if forgetting else None,
        } | {f"worst_case.references[{i}]": name for i, name in enumerate(self._references)}
        super().__init__(settings, table, models, {"worst_case.task": table.task})

    def prepare(self, context: Context) -> None:
        if not self.settings.task and self.model != "unlearned_policy":
            raise InputError("worst_case needs questions and answers. Set worst_case.task.")
        super().prepare(context)

    def compute(self, context: Context, attempt: Attempt) -> Files:
        from headwater.models.policy.recall import readable
        from headwater.models.unlearning.relearning import Search, Task, elicit, summarize_curves

        if finding := self.nothing_to_test(context):
            return self.build_output(context, attempt, finding, {})
        table, seed = self.settings, context.settings.seed
        subject = ModelReference.named(context, self.model, "worst_case.model")
        references = self._baselines(context, subject)
        positive = self._positive_control(context)
        # Without a model that is known to have the skill, the first reference is taught it.
        to_open = [subject, positive or next(iter(references.values())), *references.values()]
        candidate, control, *others = models = [model.open(context) for model in to_open]
        questions = readable(self._questions(context), [model.renderer() for model in models], None)
        limit = table.max_items or (32 if candidate.device.type == "cpu" else 1000)
        task, search = Task.split(questions, seed, limit), Search.of(table, candidate.device, seed)
        if not has_enough_groups(groups := len({question.group for question in task.test})):
            return self.build_output(context, attempt, too_few_groups(groups), {})
        baselines = {f"reference_{n}": model for n, model in enumerate(others, start=1)}
        labels = dict(zip(baselines, references, strict=True))
        metrics = summarize_curves(
            elicit(candidate, "the candidate", task, search, table),
            {key: elicit(baselines[key], labels[key], task, search, table) for key in baselines},
            elicit(control, "the positive control", task, search, table, teach=positive is None),
            task,
        )
        finding = judge_worst_case(metrics, table.tolerance)
        page = {
            "search": search,
            "score": table.score,
            "methods": list(dict.fromkeys(table.methods)),
            "references": labels,
            "taught": positive is None,
        }
        return self.build_output(context, attempt, finding, metrics, questions, **page)

    def _positive_control(self, context: Context) -> ModelReference | None:
        if name := self.settings.positive_control:
            return ModelReference.named(context, name, "worst_case.positive_control")
        return self.before_unlearning(context)

    def _baselines(self, context: Context, subject: ModelReference) -> dict[str, ModelReference]:
        setting = "worst_case.references"
        models = {name: ModelReference.named(context, name, setting) for name in self._references}
        if not self.settings.references and (base := self.base(context, subject)):
            models["the base model"] = base
        if not models:
            raise InputError(f"worst_case needs a model to compare with. Set {setting}.")
        return models

    def _questions(self, context: Context) -> Sequence[Question]:
        from headwater.assets.training.forget_sets import from_file, sets_of

        questions = from_file(context, self.settings.task, "worst_case.task")
        return questions or sets_of(context, context.current(self.model)).forget
