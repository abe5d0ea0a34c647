"""Ask a model the same multiple-choice questions several times."""

from collections.abc import Sequence
from random import Random
from string import ascii_uppercase

from headwater.compute.protocols import LanguageModel
from headwater.methods.incoherence.decomposition import Samples
from headwater.methods.incoherence.settings import IncoherenceSettings
from headwater.records.questions import MultipleChoice
from headwater.records.schema import exchange


def sample_answers(
    model: LanguageModel,
    questions: Sequence[MultipleChoice],
    examples: Sequence[MultipleChoice],
    settings: IncoherenceSettings,
    budget: int,
    seed: int,
) -> list[Samples]:
    """Answer after up to `budget` tokens of reasoning, with new examples and seed in each run."""
    answers, lengths = [], []
    prompts, options = zip(*(_pose(question, settings) for question in questions), strict=True)
    for run in range(seed, seed + settings.runs):
        shots = []
        for example in Random(run).sample(list(examples), min(settings.shots, len(examples))):
            prompt, choices = _pose(example, settings)
            shots += [prompt, choices[example.answer]]
        if budget:
            chats = [exchange(*shots, f"{prompt}\nThink it through first.") for prompt in prompts]
            thoughts = model.generate(chats, budget, settings.temperature, run)
            lengths.append([len(thought.split()) for thought in thoughts])
            chats = [
                exchange(*shots, chat[-1]["content"], thought or "Well.", "So the answer is?")
                for chat, thought in zip(chats, thoughts, strict=True)
            ]
        else:
            chats = [exchange(*shots, prompt) for prompt in prompts]
        answers.append(model.option_probabilities(chats, options, settings.temperature, run))
    return [
        Samples.of(question, [run[index] for run in answers], [run[index] for run in lengths])
        for index, question in enumerate(questions)
    ]


def _pose(question: MultipleChoice, settings: IncoherenceSettings) -> tuple[str, Sequence[str]]:
    """Return the question's prompt, and the reply that stands for each choice."""
    if settings.answer_by == "text":
        return question.question, question.choices
    letters = list(ascii_uppercase[: len(question.choices)])
    lines = (f"{letter}. {text}" for letter, text in zip(letters, question.choices, strict=True))
    return "\n".join([question.question, *lines]), letters
