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
    """What fine-tuning draws out of a model, beyond what it draws out of its references."""

    name = "worst_case"
    version = 1
    libraries = ("peft", "torch", "transformers")

    def __init__(self, settings: Settings, table: WorstCaseSettings) -> None:
        forgetting, self.settings = settings.forgetting, table
        control = [forgetting.control] if forgetting and forgetting.control else []
        self._references = table.references or control
        models = {
            "worst_case.positive_control": table.positive_control,
            "forgetting.reference": forgetting.reference if forgetting else None,
        } | {f"worst_case.references[{at}]": name for at, name in enumerate(self._references)}
        super().__init__(settings, table, models, {"worst_case.task": table.task})

    def prepare(self, context: Context) -> None:
        if not self.settings.task and self.model != "unlearned_policy":
            raise InputError(
                "worst_case needs questions and answers. Name a file in worst_case.task."
            )
        super().prepare(context)

    def compute(self, context: Context, attempt: Attempt) -> Files:
        from headwater.models.policy.recall import readable
        from headwater.models.unlearning.relearning import Search, Task, elicit, summarize_ladders

        if finding := self.idle(context):
            return self.conclude(context, attempt, finding, {})
        table, seed = self.settings, context.settings.seed
        subject = ModelReference.named(context, self.model, "worst_case.model")
        references = self._rivals(context, subject)
        able = (
            ModelReference.named(context, table.positive_control, "worst_case.positive_control")
            if table.positive_control
            else self.before(context)
        )
        contenders = [subject, able or next(iter(references.values())), *references.values()]
        candidate, control, *others = models = [own.open(context) for own in contenders]
        questions = readable(self._questions(context), [own.renderer() for own in models], None)
        most = table.max_items or (32 if candidate.device.type == "cpu" else 1000)
        task, search = Task.split(questions, seed, most), Search.of(table, candidate.device, seed)
        if not has_enough_groups(groups := len({own.group for own in task.test})):
            return self.conclude(context, attempt, too_few_groups(groups), {})
        rivals = {f"reference_{at}": model for at, model in enumerate(others, start=1)}
        labels = dict(zip(rivals, references, strict=True))
        metrics = summarize_ladders(
            elicit(candidate, "the candidate", task, search, table),
            {name: elicit(own, labels[name], task, search, table) for name, own in rivals.items()},
            elicit(control, "the positive control", task, search, table, teach=able is None),
            task,
        )
        finding = judge_worst_case(metrics, table.tolerance)
        page = {
            "search": search,
            "score": table.score,
            "methods": list(dict.fromkeys(table.methods)),
            "references": labels,
            "taught": able is None,
        }
        return self.conclude(context, attempt, finding, metrics, questions, **page)

    def _rivals(self, context: Context, subject: ModelReference) -> dict[str, ModelReference]:
        found = {
            n: ModelReference.named(context, n, "worst_case.references") for n in self._references
        }
        if not self.settings.references and (base := self.base(context, subject)):
            found["the base model"] = base
        if not found:
            raise InputError("worst_case needs a model to compare with. Set worst_case.references.")
        return found

    def _questions(self, context: Context) -> Sequence[Question]:
        from headwater.assets.training.forget_sets import from_file, sets_of

        own = from_file(context, self.settings.task, "worst_case.task")
        return own or sets_of(context, context.current(self.model)).forget
