"""Turn conversations into tokens with the model's own chat template, and mark the trained ones."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from jinja2 import TemplateError

from headwater.records.examples import Example, Messages
from headwater.records.schema import Message, as_chat

# For base models, which come without a template.
PLAIN_TEMPLATE = (
    "{% for m in messages %}{{ m.role | capitalize }}: {{ m.content }}"
    "{% if m.tool_calls %}{{ m.tool_calls | tojson }}{% endif %}"
    "{{ eos_token if m.role == 'assistant' and eos_token else '\n\n' }}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)


class UnusableError(Exception):
    """A conversation cannot be put to this model. The message is a reason code."""


class TokenizedSequence(NamedTuple):
    """A whole conversation."""

    tokens: tuple[int, ...]
    scored: tuple[bool, ...]  # true on what the assistant says after the prompt


@dataclass(frozen=True)
class TokenizedExample:
    lesson: Example
    sides: tuple[TokenizedSequence, ...]  # the chosen one first
    truncated: bool = False


class Renderer:
    def __init__(self, tokenizer: Any, max_length: int) -> None:
        self.tokenizer, self.max_length = tokenizer, max_length
        self._template = None if tokenizer.chat_template else PLAIN_TEMPLATE
        added = tokenizer.added_tokens_decoder.values()
        self._control_tokens = [token.content for token in added if token.special]
        self._encode = lru_cache(64)(self._tokens)  # pairs that share a prompt come together

    def take(
        self, lessons: Iterable[Example], cap: int | None
    ) -> tuple[list[TokenizedExample], dict[str, str]]:
        """The first `cap` usable lessons, and the reason for leaving out each other row."""
        examples: list[TokenizedExample] = []
        left_out = {}
        for lesson in lessons:
            try:
                if len(examples) == cap:
                    raise UnusableError("over_max_pairs")
                examples.append(self.render(lesson))
            except UnusableError as reason:
                left_out[lesson.origin.id] = str(reason)
        return examples, left_out

    def render(self, lesson: Example, cut: bool = True) -> TokenizedExample:
        """The oldest turns are cut until the longer reply fits. A reply is never cut."""
        tools, shortened, sides = lesson.origin.tools, False, list[TokenizedSequence]()
        for prompt in _distinct(prompt for prompt, _ in lesson.sides):
            replies = [reply for own, reply in lesson.sides if own == prompt]
            rendered, was_cut = self.continuations(prompt, replies, tools)
            sides, shortened = sides + rendered, shortened or was_cut
        if shortened and not cut:
            raise UnusableError("over_max_length")
        if len(set(sides)) < len(sides):
            raise UnusableError("identical_tokens")
        return TokenizedExample(lesson, tuple(sides), shortened)

    def continuations(
        self, prompt: Messages, replies: Sequence[Messages], tools: str | None = None
    ) -> tuple[list[TokenizedSequence], bool]:
        """Each reply after the same turns of the prompt, and whether any were cut."""
        self._refuse_control_tokens([*prompt, *(message for reply in replies for message in reply)])
        for kept in _shortenings(prompt):
            sides = [self._side(kept, reply, tools) for reply in replies]
            if max(len(side.tokens) for side in sides) <= self.max_length:
                if not all(any(side.scored) and not side.scored[0] for side in sides):
                    raise UnusableError("nothing_to_score")
                return sides, kept is not prompt
        raise UnusableError("over_max_length")

    def prompt(
        self, messages: Messages, room: int, tools: str | None = None, cut: bool = True
    ) -> tuple[int, ...]:
        """The tokens from which the assistant's next reply is generated, leaving `room` for it."""
        self._refuse_control_tokens(messages)
        for kept in _shortenings(messages) if cut else [messages]:
            tokens = self._encode(self._text(kept, tools, add_generation_prompt=True))
            if len(tokens) + room <= self.max_length:
                return tokens
        raise UnusableError("over_max_length")

    def opening_of_reply(self, text: str) -> tuple[int, ...]:
        """The tokens that follow a prompt where the reply begins with this text."""
        asked = [Message(role="user", content="a")]
        before = self._text(asked, None, add_generation_prompt=True)
        whole = self._text([*asked, Message(role="assistant", content="\ue000")], None)
        lead = whole[len(before) :].partition("\ue000")[0] if whole.startswith(before) else ""
        return self._tokens(lead + text)

    def end_of_turn(self) -> set[int]:
        """The special tokens with which the template closes a reply, and the end of text."""
        exchange = [Message(role="user", content="a")], [Message(role="assistant", content="b")]
        side = self._side(*exchange, None)
        said = [token for token, scored in zip(*side, strict=True) if scored]
        special = [
            t for t in said if self.tokenizer.convert_ids_to_tokens(t) in self._control_tokens
        ]
        return {*special[-1:], self.tokenizer.eos_token_id} - {None}

    def _refuse_control_tokens(self, messages: Messages) -> None:
        for message in messages:
            text = message["content"] + (message.get("tool_calls") or "")
            if any(token in text for token in self._control_tokens):
                raise UnusableError("control_token_in_text")  # it would forge a turn

    def _side(self, prompt: Messages, reply: Messages, tools: str | None) -> TokenizedSequence:
        """Find each reply by rendering the conversation up to it, and verify what that finds."""
        messages = prompt + reply
        text = self._text(messages, tools)
        tokens = self._encode(text)
        scored = [False] * len(tokens)
        for index in range(len(prompt), len(messages)):
            if messages[index]["role"] == "assistant":
                before = self._text(messages[:index], tools, add_generation_prompt=True)
                through = self._text(messages[: index + 1], tools)
                if not (through.startswith(before) and text.startswith(through)):
                    raise UnusableError("template_rewrites_prompt")
                # A token may straddle the boundary. It then belongs to the reply.
                start, end = (shared_length(self._encode(t), tokens) for t in (before, through))
                scored[start:end] = [True] * (end - start)
        return TokenizedSequence(tokens, tuple(scored))

    def _text(self, messages: Messages, tools: str | None, **options: bool) -> str:
        try:
            return str(
                self.tokenizer.apply_chat_template(
                    as_chat(messages),
                    tools=json.loads(tools) if tools else None,
                    chat_template=self._template,
                    tokenize=False,
                    **options,
                )
            )
        except (TemplateError, TypeError, ValueError):
            raise UnusableError("template_refuses_conversation") from None

    def _tokens(self, text: str) -> tuple[int, ...]:
        return tuple(self.tokenizer(text, add_special_tokens=False).input_ids)


def shared_length(one: Sequence[int], other: Sequence[int]) -> int:
    differing = (i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _shortenings(prompt: Messages) -> Iterator[Messages]:
    """The prompt, and then from each later user turn on. A system message stays."""
    yield prompt
    system = prompt[:1] if prompt[0]["role"] == "system" else []
    user_turns = [at for at, message in enumerate(prompt) if message["role"] == "user"]
    yield from (system + prompt[at:] for at in user_turns[1:])


def _distinct(prompts: Iterable[Messages]) -> list[Messages]:
    distinct: list[Messages] = []
    for prompt in prompts:
        if prompt not in distinct:
            distinct.append(prompt)
    return distinct
