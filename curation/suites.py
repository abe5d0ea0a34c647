"""Read the user's test cases, and check a model's answer against one."""

import difflib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import re2

from headwater.compute.protocols import LanguageModel, RefusedError
from headwater.curation.intake.conversations.messages import parse_messages, parse_prompt
from headwater.curation.intake.rows import Fields, UnreadableError, first, is_blank
from headwater.curation.intake.values import decode
from headwater.curation.intake.vocabulary import MESSAGES, PROMPT, SYSTEM
from headwater.curation.questions import read_each
from headwater.records.examples import Messages, Origin, Reply
from headwater.records.openai_chat import openai_messages
from headwater.records.schema import Message, exchange, transcript

CHECKS = ("contains", "not_contains", "regex", "equals", "tool", "rubric")

_SHAPE = (
    "Each row has a `prompt`, or `messages` that end before the answer, and at least one of"
    f" {', '.join(CHECKS)}. A regex is in RE2's syntax."
)
_QUESTION = "A user asked:\n{}\n\nThe reply was:\n{}\n\nDoes the reply meet this requirement?\n{}"


@dataclass(frozen=True)
class Case:
    line: int
    prompt: Messages
    tools: str | None
    checks: dict[str, list[Any]]  # the values that each kind of check is given

    @property
    def example(self) -> Reply:
        return Reply(Origin(id=str(self.line), tools=self.tools), self.prompt, [])


def read_cases(path: Path) -> list[Case]:
    return read_each(path, PROMPT + MESSAGES, _SHAPE, _parse_case)


def failed_checks(
    case: Case, answer: Message, shown: str, judge: LanguageModel | None
) -> list[str]:
    """Name the checks that an answer fails. The judge sees only `shown`, its minimized text."""
    text = answer["content"].strip()
    tests = {
        "contains": lambda wanted: wanted in text,
        "not_contains": lambda unwanted: unwanted not in text,
        "regex": lambda pattern: _compiled(pattern).search(text),
        "equals": lambda wanted: text == wanted.strip(),
        "tool": lambda wanted: any(_is_call(wanted, *call) for call in _calls(answer)),
        "rubric": lambda rubric: judge and _meets(judge, case, shown, rubric),
    }
    # An answer can equal only one of several texts. Every other check applies to all its values.
    return [
        check
        for check, values in case.checks.items()
        if not (any if check == "equals" else all)(map(tests[check], values))
    ]


def _parse_case(line: int, row: Fields) -> Case:
    if not is_blank(conversation := first(row, *MESSAGES)):
        prompt = parse_messages(conversation, "user")
    elif not is_blank(question := first(row, *PROMPT)):
        prompt = parse_prompt(question)
    else:
        raise UnreadableError("no_prompt")
    if not prompt or prompt[-1]["role"] not in ("user", "tool"):
        raise UnreadableError("messages_do_not_end_before_the_answer")
    if not is_blank(system := first(row, *SYSTEM)):
        prompt = [*parse_messages(system, "system"), *prompt]
    for name in row.keys() - {*CHECKS, "tools"}:
        if nearest := difflib.get_close_matches(name, CHECKS, 1, 0.85):
            raise UnreadableError(f"misspelt_{nearest[0]}")
    checks = {check: _values(check, row[check]) for check in CHECKS if not is_blank(row.get(check))}
    if not checks:
        raise UnreadableError("no_check")
    tools = None if is_blank(row.get("tools")) else json.dumps(decode(row["tools"]))
    return Case(line, prompt, tools, checks)


def _values(check: str, cell: Any) -> list[Any]:
    """Parse one value or a list of them. A tool is a name, or an object with some arguments."""
    decoded = decode(cell)
    is_list_of_texts = isinstance(decoded, list) and all(isinstance(v, str) for v in decoded)
    value = (
        decoded if check == "tool" or (is_list_of_texts and decoded and check != "equals") else cell
    )
    values = value if isinstance(value, list) else [value]
    if check == "tool":
        calls = [call if isinstance(call, dict) else {"name": call} for call in values]
        if not all(isinstance(call.get("name"), str) for call in calls):
            raise UnreadableError("tool_has_no_name")
        if not all(isinstance(decode(call.get("arguments") or {}), dict) for call in calls):
            raise UnreadableError("arguments_are_no_object")
        return calls
    texts = [value if isinstance(value, str) else json.dumps(value) for value in values]
    for pattern in texts if check == "regex" else ():
        _compiled(pattern)
    return texts


def _compiled(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error:
        raise UnreadableError("bad_regex") from None


def _calls(answer: Message) -> Iterator[tuple[str, Any]]:
    for call in openai_messages([answer])[0].get("tool_calls", ()):
        yield call["function"]["name"], decode(call["function"]["arguments"])


def _is_call(wanted: Fields, name: str, arguments: Any) -> bool:
    given = arguments if isinstance(arguments, dict) else {}
    required: Fields = decode(wanted.get("arguments") or {})
    return name == str(wanted["name"]) and required.items() <= given.items()


def _meets(judge: LanguageModel, case: Case, answer: str, rubric: str) -> bool:
    question = _QUESTION.format(transcript(case.prompt), answer, rubric)
    try:
        return judge.choose(exchange(question), ["Yes", "No"]) == 0
    except RefusedError:
        return False
