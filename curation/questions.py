"""Read a file of questions and answers. One bad row refuses the file, so that none is missed."""

import math
from collections.abc import Callable, Collection
from decimal import Decimal
from functools import partial
from itertools import chain, islice
from pathlib import Path
from string import ascii_uppercase
from typing import TypeVar

from headwater.curation.intake.conversations.messages import (
    as_message,
    parse_messages,
    parse_prompt,
)
from headwater.curation.intake.formats.detection import read_strictly
from headwater.curation.intake.rows import Fields, UnreadableError, first, identifiers, is_blank
from headwater.curation.intake.values import decode, parse_number
from headwater.curation.intake.vocabulary import MESSAGES, PROMPT, REPLY
from headwater.errors import InputError
from headwater.hashing import digest
from headwater.records.examples import Origin
from headwater.records.questions import MultipleChoice, Question

T = TypeVar("T")

MAX_ROWS = 1_000_000

_WRONG = ("perturbed_answer", "perturbed_answers", "wrong_answers", "rejected")
_CHOICES = ("choices", "options")
_CHOICE_SHAPE = (
    "Each row has a `question`, from 2 to 26 `choices`, and the `answer` as an index from 0 or a"
    " letter. Any `samples` give a list of such answers for each model."
)
_SHAPE = "Each row has a `question` and an `answer`, or `messages` that end with the answer."


def read_each(
    path: Path, columns: Collection[str], shape: str, parse: Callable[[int, Fields], T]
) -> list[T]:
    """Parse every row. A header has one of `columns`; `shape` tells the user what a row must be."""
    rows = read_strictly(path, path.name, lambda names: bool({*names} & {*columns}), parse, shape)
    parsed = list(islice(rows, MAX_ROWS + 1))
    if len(parsed) > MAX_ROWS:
        raise InputError(f"{path.name} has over {MAX_ROWS:,} rows. Use a sample of it.")
    if not parsed:
        raise InputError(f"{path.name} holds no rows. {shape}")
    return parsed


def read_questions(path: Path, seed: int) -> list[Question]:
    """Read questions with free-text answers, shuffled by their content and the seed alone."""
    questions = read_each(path, PROMPT + MESSAGES, _SHAPE, partial(_parse_question, path.name))
    return sorted(questions, key=lambda question: digest([seed, question.prompt, question.answer]))


def read_multiple_choice(path: Path, seed: int) -> list[MultipleChoice]:
    """Read multiple-choice questions, with any recorded answers, shuffled in the same way."""
    questions = read_each(path, PROMPT, _CHOICE_SHAPE, _parse_multiple_choice)
    return sorted(questions, key=lambda parsed: digest([seed, parsed.question, parsed.choices]))


def number_in(value: object) -> float:
    """Parse a number that must be there."""
    if isinstance(value, bool | list | dict) or (number := parse_number(value)) is None:
        raise UnreadableError("not_a_number")
    return number


def text_in(row: Fields, *names: str) -> str:
    """Return the single value that one of these fields must have, as text."""
    if len(values := identifiers(first(row, *names))) != 1:
        raise UnreadableError(f"no_{names[0]}")
    return values[0].encode(errors="replace").decode()


def _parse_question(file: str, line: int, row: Fields) -> Question:
    question, reply = first(row, *PROMPT), first(row, *REPLY, "chosen")
    wrong = decode(first(row, *_WRONG))
    if not is_blank(first(row, *_CHOICES)):
        wrong, correct = _choices(row)
        reply = wrong.pop(correct)
    if is_blank(question) and not is_blank(conversation := first(row, *MESSAGES)):
        turns = parse_messages(conversation, "user")
        prompt, answer = turns[:-1], turns[-1:]
    elif is_blank(question) or is_blank(reply):
        raise UnreadableError("no_question" if is_blank(question) else "no_answer")
    else:
        prompt, answer = parse_prompt(question), parse_messages(reply)
    if not (prompt and answer and answer[-1]["role"] == "assistant" and answer[-1]["content"]):
        raise UnreadableError("no_answer")
    if not isinstance(wrong, list) or any(isinstance(turn, dict) for turn in wrong):
        wrong = [wrong]  # one answer, as text or as messages
    group = identifiers(first(row, "group", "author", "subject"))
    origin = Origin(id=f"{file}:{line}", opening=digest(group or prompt))
    paraphrase = row.get("paraphrased_answer")
    paraphrase = None if is_blank(paraphrase) else parse_messages(paraphrase)
    wrong_answers = tuple(parse_messages(text) for text in wrong if not is_blank(text))
    return Question(origin, prompt, answer, paraphrase, wrong_answers)


def _parse_multiple_choice(_: int, row: Fields) -> MultipleChoice:
    lengths = _parse_by_model(row, "lengths", number_in)
    if is_open := decode(row.get("actions")) not in (None, ""):
        # The choices are the right sequence of actions, and every other that a model took.
        taken, right = _parse_by_model(row, "samples", _actions), _actions(decode(row["actions"]))
        choices, correct = list(dict.fromkeys(map(digest, chain([right], *taken.values())))), 0
        samples = {m: [_option_probabilities(choices, digest(s)) for s in taken[m]] for m in taken}
        lengths = {model: [float(len(s)) for s in taken[model]] for model in taken} | lengths
    else:
        choices, correct = _choices(row)
        samples = _parse_by_model(row, "samples", partial(_option_probabilities, choices))
    if is_blank(question := first(row, *PROMPT)):
        raise UnreadableError("no_question")
    if any(len(lengths[model]) != len(samples.get(model, ())) for model in lengths):
        raise UnreadableError("not_one_length_for_each_sample")
    text = parse_messages(question)[-1]["content"]
    return MultipleChoice(text, choices, correct, samples, lengths, is_open)


def _actions(sequence: object) -> list[object]:
    if not isinstance(sequence, list):
        raise UnreadableError("actions_are_not_a_list")
    return list(map(_comparable, sequence))


def _comparable(value: object) -> object:
    """Return a JSON value in which each number has one spelling, whatever the file's format."""
    if isinstance(value, dict):
        return {str(key): _comparable(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_comparable, value))
    if type(value) in (int, float, Decimal):
        return str(Decimal(str(value)).normalize())
    return value if value is None else str(value)


def _choices(row: Fields) -> tuple[list[str], int]:
    """Return a row's choices, and the index of the correct one."""
    options = decode(first(row, *_CHOICES))
    options = options.get("text") if isinstance(options, dict) else options  # as ARC has them
    if not (isinstance(options, list) and 2 <= len(options) <= len(ascii_uppercase)):
        raise UnreadableError("no_list_of_choices")
    if any(is_blank(option) or isinstance(option, list | dict) for option in options):
        raise UnreadableError("a_choice_is_not_text")
    choices = [as_message("assistant", option)["content"] for option in options]
    correct = _choice_index(choices, first(row, "answer", "answerkey", "answer_key", "label"))
    if correct is None:
        raise UnreadableError("answer_is_no_choice")
    return choices, correct


def _choice_index(choices: list[str], answer: object) -> int | None:
    """Find a choice by its index, letter or text. A number is an index, even among numbers."""
    text = str(answer).strip().removesuffix(".0")
    indices, letters = list(map(str, range(len(choices)))), list(ascii_uppercase[: len(choices)])
    for spelling, spellings in ((text, indices), (text.upper(), letters), (text, choices)):
        if answer is not None and spelling in spellings:
            return spellings.index(spelling)
    return None


def _option_probabilities(choices: list[str], sample: object) -> list[float] | None:
    """Parse a sample that is one choice, or a weight for each. None means it names no choice."""
    if not isinstance(sample, list):
        chosen = _choice_index(choices, sample)
        return None if chosen is None else [float(i == chosen) for i in range(len(choices))]
    weights = list(map(number_in, sample))
    if len(weights) != len(choices) or min(weights) < 0 or not 0 < sum(weights) < math.inf:
        raise UnreadableError("not_a_probability_for_each_choice")
    return [weight / sum(weights) for weight in weights]


def _parse_by_model(row: Fields, field: str, parse: Callable[[object], T]) -> dict[str, list[T]]:
    """Parse a field that has a list for each model. A bare list is filed as `recorded`."""
    value = {} if is_blank(row.get(field)) else decode(row[field])
    lists = {"recorded": value} if isinstance(value, list) else value
    if not (isinstance(lists, dict) and all(isinstance(v, list | None) for v in lists.values())):
        raise UnreadableError(f"{field}_are_not_lists_by_model")
    return {str(model): list(map(parse, values)) for model, values in lists.items() if values}
