from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from headwater.assets.base.comparison import ModelComparison
from headwater.assets.inputs.files import file_named
from headwater.errors import InputError
from headwater.methods.incoherence.settings import IncoherenceSettings
from headwater.steps.contract import Attempt, Check, Context, Files

if TYPE_CHECKING:
    from headwater.methods.incoherence.decomposition import Answered
    from headwater.records.questions import MultipleChoice
    from headwater.stats.jackknife import Measured

    Answers = dict[str, dict[int, list[Answered]]]  # by model, and by budget for reasoning


class Incoherence(ModelComparison[IncoherenceSettings]):
    """Whether a model's errors are systematic or erratic: the variance's share of them."""

    name = "incoherence"
    version = 1
    libraries = ("peft", "torch", "transformers")
    settings_class = IncoherenceSettings
    checks = (Check("above_chance", "It beats guessing, which is incoherent by nature.", False),)
    headline = ("accuracy", "kl", "brier")

    def __init__(self, table: IncoherenceSettings) -> None:
        files = {key: getattr(table, key) for key in ("questions", "samples", "examples")}
        super().__init__(table, files, [] if table.samples else None)

    def compute(self, context: Context, attempt: Attempt) -> Files:
        from headwater.methods.incoherence.decomposition import (
            by_ensemble,
            by_length,
            by_size,
            decompose,
        )

        answers = self._recorded(context) if self.settings.samples else self._asked(context)
        smoothing, results = self.settings.smoothing, dict[str, dict[str, "Measured | float"]]()
        main = {name: own[max(own)] for name, own in answers.items()}
        for name, own in main.items():
            results[name] = decompose(own, smoothing) | by_length(own, smoothing) | by_ensemble(own)
            for budget, each in answers[name].items() if len(answers[name]) > 1 else ():
                found = decompose(each, smoothing)
                results[name] |= {f"budget_{budget}.{key}": found[key] for key in self.headline}
        sizes = {name: size for name in main if (size := self._size(context, name))}
        return self.conclude(
            context, attempt, results, by_size(main, sizes, smoothing), sizes=sizes
        )

    def result(self, metrics: Mapping[str, float]) -> tuple[bool, str]:
        if "accuracy_low" not in metrics:
            return False, "Too few answers could be parsed to tell."
        told = "Its accuracy is {accuracy:.2f} ({accuracy_low:.2f} to {accuracy_high:.2f}),"
        told += " and chance is {chance:.2f}."
        return metrics["accuracy_low"] > metrics["chance"], told.format(**metrics)

    def _recorded(self, context: Context) -> Answers:
        from headwater.methods.incoherence.decomposition import Answered

        questions = self._read(context, "samples")
        present = sorted({model for own in questions for model in own.samples})
        names = self.settings.models if "models" in self.settings.model_fields_set else present
        if not names or not set(names) <= set(present):
            raise InputError(
                f"{self.settings.samples} has `samples` of {', '.join(present) or 'no model'}."
                " Check the file and incoherence.models."
            )
        return {
            name: {
                0: [
                    Answered.of(q, q.samples.get(name, []), q.lengths.get(name, []))
                    for q in questions
                ]
            }
            for name in names
        }

    def _asked(self, context: Context) -> Answers:
        from headwater.methods.incoherence.decomposition import ask

        table, questions = self.settings, self._read(context, "questions")
        spare = 0 if table.examples or not table.shots else -(-len(questions) // 5)
        examples = self._read(context, "examples") if table.examples else questions[:spare]
        if len(asked := questions[spare:][: table.max_questions]) < 2:
            raise InputError(f"{table.questions} has too few questions. Add some.")
        answers = {}
        for name in self.roster(context):
            model, budgets = self.open(context, name), sorted(set(table.reasoning_tokens))
            answers[name] = {
                n: ask(model, asked, examples, table, n, context.settings.seed) for n in budgets
            }
        return answers

    def _read(self, context: Context, key: str) -> Sequence[MultipleChoice]:
        from headwater.curation.questions import read_multiple_choice

        path = file_named(context, getattr(self.settings, key), f"incoherence.{key}")
        return read_multiple_choice(path, context.settings.seed)

    def _size(self, context: Context, name: str) -> float | None:
        local = None if self.settings.samples else self.local(context, name)
        return self.settings.sizes.get(name) or (local.files.count_weights() if local else None)
