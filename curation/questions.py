"""Read a file of questions and answers. One bad row refuses the file, so that none is missed."""

import math
from collections.abc import Callable, Collection
from pathlib import Path
from string import ascii_uppercase
from typing import TypeVar

from headwater.curation.intake.formats.detection import read_rows
from headwater.curation.intake.layouts.base import MESSAGES, PROMPT, REPLY
from headwater.curation.intake.messages import parse_messages, parse_prompt, say
from headwater.curation.intake.rows import Fields, UnreadableError, first, identifiers, is_blank
from headwater.curation.intake.values import decode, parse_number
from headwater.errors import InputError
from headwater.hashing import digest
from headwater.records.examples import Messages, Origin
from headwater.records.questions import MultipleChoice, Question

Item = TypeVar("Item")

MAX_ROWS = 1_000_000

_WRONG = ("perturbed_answer", "perturbed_answers", "wrong_answers", "rejected")
_CHOICES = ("choices", "options")
_CHOICE_SHAPE = (
    "Each row has a `question`, from 2 to 26 `choices`, and the `answer` as an index from 0 or a"
    " letter. Any `samples` give a list of such answers for each model."
)
_SHAPE = "Each row has a `question` and an `answer`, or `messages` that end with the answer."


def read_each(
    path: Path, columns: Collection[str], shape: str, read: Callable[[int, Fields], Item]
) -> list[Item]:
    """A table's header has one of `columns`. `shape` tells the user what a row should be."""
    items = []
    for line, row in read_rows(path, path.name, lambda names: not set(columns).isdisjoint(names)):
        try:
            if isinstance(row, UnreadableError):
                raise row
            items.append(read(line, row))
        except UnreadableError as problem:
            raise InputError(
                f"{path.name}, line {line} is unreadable ({problem}). {shape}"
            ) from None
        if len(items) > MAX_ROWS:
            raise InputError(f"{path.name} has over {MAX_ROWS:,} rows. Use a sample of it.")
    if not items:
        raise InputError(f"{path.name} holds no rows. {shape}")
    return items


def read_questions(path: Path, seed: int) -> list[Question]:
    """In an order that depends on their content alone."""
    questions = read_each(
        path, {*PROMPT, *MESSAGES}, _SHAPE, lambda line, row: _read(path, line, row)
    )
    return sorted(questions, key=lambda own: digest([seed, own.prompt, own.answer]))


def read_multiple_choice(path: Path, seed: int) -> list[MultipleChoice]:
    def read(_: int, row: Fields) -> MultipleChoice:
        choices, right = _choices(row)
        if is_blank(question := first(row, *PROMPT)):
            raise UnreadableError("no_question")
        samples = {
            m: [_sample(s, choices) for s in own] for m, own in _by_model(row, "samples").items()
        }
        lengths = {m: list(map(number_in, own)) for m, own in _by_model(row, "lengths").items()}
        if any(len(own) != len(samples.get(model, ())) for model, own in lengths.items()):
            raise UnreadableError("not_one_length_for_each_sample")
        return MultipleChoice(_reply(question)[-1]["content"], choices, right, samples, lengths)

    found = read_each(path, PROMPT, _CHOICE_SHAPE, read)
    return sorted(found, key=lambda own: digest([seed, own.question, own.choices]))


def number_in(value: object) -> float:
    if isinstance(value, bool | list | dict) or (number := parse_number(value)) is None:
        raise UnreadableError("not_a_number")
    return number


def _choices(row: Fields) -> tuple[list[str], int]:
    listed = decode(first(row, *_CHOICES))
    listed = listed.get("text") if isinstance(listed, dict) else listed  # as ARC has them
    if not (isinstance(listed, list) and 2 <= len(listed) <= len(ascii_uppercase)):
        raise UnreadableError("no_list_of_choices")
    if any(is_blank(own) or isinstance(own, list | dict) for own in listed):
        raise UnreadableError("a_choice_is_not_text")
    choices = [say("assistant", own)["content"] for own in listed]
    if (right := _index(first(row, "answer", "answerkey", "answer_key", "label"), choices)) is None:
        raise UnreadableError("answer_is_no_choice")
    return choices, right


def _index(value: object, choices: list[str]) -> int | None:
    """A number is an index, even where the choices are numbers too."""
    text, letters = str(value).strip().removesuffix(".0"), list(ascii_uppercase[: len(choices)])
    for spellings in (list(map(str, range(len(choices)))), letters, choices):
        if (
            value is not None
            and (found := text.upper() if spellings is letters else text) in spellings
        ):
            return spellings.index(found)
    return None


def _sample(value: object, choices: list[str]) -> list[float] | None:
    """A choice, or a probability for each. Anything else is an answer that could not be parsed."""
    if not isinstance(value, list):
        index = _index(value, choices)
        return None if index is None else [float(at == index) for at in range(len(choices))]
    chances = list(map(number_in, value))
    if len(chances) != len(choices) or min(chances) < 0 or not 0 < sum(chances) < math.inf:
        raise UnreadableError("not_a_probability_for_each_choice")
    return [own / sum(chances) for own in chances]


def _by_model(row: Fields, field: str) -> dict[str, list[object]]:
    value = {} if is_blank(row.get(field)) else decode(row[field])
    named = {"recorded": value} if isinstance(value, list) else value
    if not (isinstance(named, dict) and all(isinstance(v, list | None) for v in named.values())):
        raise UnreadableError(f"{field}_are_not_lists_by_model")
    return {str(model): own for model, own in named.items() if own}


def _read(path: Path, line: int, row: Fields) -> Question:
    asked, said = first(row, *PROMPT), first(row, *REPLY, "chosen")
    if not is_blank(first(row, *_CHOICES)):
        choices, right = _choices(row)
        said, row = choices.pop(right), row | {_WRONG[0]: choices}
    if is_blank(asked) and not is_blank(whole := first(row, *MESSAGES)):
        turns = parse_messages(whole, "user")
        prompt, answer = turns[:-1], turns[-1:]
    elif is_blank(asked) or is_blank(said):
        raise UnreadableError("no_question" if is_blank(asked) else "no_answer")
    else:
        prompt, answer = parse_prompt(asked), _reply(said)
    if not (prompt and answer and answer[-1]["role"] == "assistant" and answer[-1]["content"]):
        raise UnreadableError("no_answer")
    paraphrase, wrong = row.get("paraphrased_answer"), decode(first(row, *_WRONG))
    several = isinstance(wrong, list) and not any(isinstance(own, dict) for own in wrong)
    group = identifiers(first(row, "group", "author", "subject"))
    return Question(
        Origin(id=f"{path.name}:{line}", opening=digest(group or prompt)),
        prompt,
        answer,
        None if is_blank(paraphrase) else _reply(paraphrase),
        tuple(_reply(own) for own in (wrong if several else [wrong]) if not is_blank(own)),
    )


def _reply(value: object) -> Messages:
    return parse_messages(value, "assistant")


def text_in(row: Fields, *names: str) -> str:
    if len(found := identifiers(first(row, *names))) != 1:
        raise UnreadableError(f"no_{names[0]}")
    return found[0].encode(errors="replace").decode()
