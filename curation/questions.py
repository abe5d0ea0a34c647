"""Read a file of questions and answers. One bad row refuses the file, so that none is missed."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import TypeVar

from headwater.curation.intake.containers.detection import read_rows
from headwater.curation.intake.layouts.base import MESSAGES, PROMPT, REPLY
from headwater.curation.intake.messages import parse_messages, parse_prompt
from headwater.curation.intake.rows import Fields, UnreadableError, first, identifiers, is_blank
from headwater.curation.intake.values import decode
from headwater.errors import InputError
from headwater.hashing import digest
from headwater.lessons import Messages, Origin
from headwater.questions import Question

Item = TypeVar("Item")

MAX_ROWS = 1_000_000

_WRONG = ("perturbed_answer", "perturbed_answers", "wrong_answers", "rejected")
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


def _read(path: Path, line: int, row: Fields) -> Question:
    asked, said = first(row, *PROMPT), first(row, *REPLY, "chosen")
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
