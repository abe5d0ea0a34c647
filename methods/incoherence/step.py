"""The step that builds `incoherence`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from headwater.assets.base.comparison import ModelComparison
from headwater.assets.inputs.files import file_named
from headwater.errors import InputError
from headwater.methods.incoherence.settings import IncoherenceSettings
from headwater.steps.contract import Attempt, Check, Context, Files

if TYPE_CHECKING:
    from headwater.methods.incoherence.decomposition import Samples
    from headwater.records.questions import MultipleChoice

    Answers = dict[str, dict[int, list[Samples]]]  # by model, then by reasoning budget


class Incoherence(ModelComparison[IncoherenceSettings]):
    """Whether a model's errors are systematic or erratic: the variance's share of them."""

    name = "incoherence"
    version = 2
    libraries = ("peft", "torch", "transformers")
    settings_class = IncoherenceSettings
    checks = (Check("above_chance", "The model beats guessing, which is incoherent.", False),)
    headline = ("accuracy", "kl", "brier")

    def __init__(self, settings: IncoherenceSettings) -> None:
        files = {key: getattr(settings, key) for key in ("questions", "samples", "examples")}
        super().__init__(settings, files, [] if settings.samples else None)

    def compute(self, context: Context, attempt: Attempt) -> Files:
        from headwater.methods.incoherence.decomposition import breakdown, by_size, decompose

        answers = self._recorded(context) if self.settings.samples else self._sampled(context)
        main = {name: by_budget[max(by_budget)] for name, by_budget in answers.items()}
        results = {}
        for name, samples in main.items():
            results[name] = breakdown(samples)
            if len(answers[name]) > 1:
                for budget in answers[name]:
                    part = decompose(answers[name][budget])
                    results[name] |= {f"budget_{budget}.{key}": part[key] for key in self.headline}
        sizes = {name: size for name in main if (size := self._size(context, name))}
        return self.build_output(context, attempt, results, by_size(main, sizes), sizes=sizes)

    def result(self, metrics: Mapping[str, float]) -> tuple[bool, str]:
        if "accuracy_low" not in metrics:
            return False, "Too few answers could be parsed to tell."
        message = "The accuracy is {accuracy:.2f} ({accuracy_low:.2f} to {accuracy_high:.2f}),"
        message += " and chance is {chance:.2f}."
        return metrics["accuracy_low"] > metrics["chance"], message.format(**metrics)

    def _recorded(self, context: Context) -> Answers:
        from headwater.methods.incoherence.decomposition import Samples

        questions = self._read(context, "samples")
        present = sorted({model for question in questions for model in question.samples})
        names = self.settings.models if "models" in self.settings.model_fields_set else present
        if not names or not set(names) <= set(present):
            raise InputError(
                f"{self.settings.samples} has `samples` of {', '.join(present) or 'no model'}."
                " Check the file and incoherence.models."
            )

        def samples(model: str, question: MultipleChoice) -> Samples:
            lengths = question.lengths.get(model, [])
            return Samples.of(question, question.samples.get(model, []), lengths)

        return {name: {0: [samples(name, question) for question in questions]} for name in names}

    def _sampled(self, context: Context) -> Answers:
        from headwater.methods.incoherence.sampling import sample_answers

        settings, seed = self.settings, context.settings.seed
        questions = self._read(context, "questions")
        reserved = math.ceil(len(questions) / 5) if settings.shots and not settings.examples else 0
        examples = self._read(context, "examples") if settings.examples else questions[:reserved]
        questions = questions[reserved:][: settings.max_questions]
        if len(questions) < 2:
            raise InputError(f"{settings.questions} leaves under two questions to ask. Add some.")
        answers = {}
        for name in self.models_to_run(context):
            model = self.open(context, name)
            answers[name] = {
                budget: sample_answers(model, questions, examples, settings, budget, seed)
                for budget in sorted(set(settings.reasoning_tokens))
            }
        return answers

    def _read(self, context: Context, key: str) -> Sequence[MultipleChoice]:
        from headwater.curation.questions import read_multiple_choice

        path = file_named(context, getattr(self.settings, key), f"incoherence.{key}")
        questions = read_multiple_choice(path, context.settings.seed)
        if key != "samples" and any(question.is_open for question in questions):
            raise InputError(f"{path.name} has `actions`, which only incoherence.samples takes.")
        return questions

    def _size(self, context: Context, name: str) -> float | None:
        local = None if self.settings.samples else self.local(context, name)
        return self.settings.sizes.get(name) or (local.files.count_weights() if local else None)
