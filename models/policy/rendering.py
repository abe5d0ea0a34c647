"""Turn a pair into tokens with the model's own chat template, and mark which ones are trained."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import TemplateError

from headwater.records import Message, Pair

# For base models, which come without a template.
PLAIN_TEMPLATE = (
    "{% for m in messages %}{{ m.role | capitalize }}: {{ m.content }}"
    "{% if m.tool_calls %}{{ m.tool_calls | tojson }}{% endif %}"
    "{{ eos_token if m.role == 'assistant' and eos_token else '\n\n' }}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)


class UnusableError(Exception):
    """A pair cannot be put to this model. The message is a reason code."""


@dataclass(frozen=True)
class Branch:
    tokens: list[int]
    scored: list[bool]  # true on what the assistant says


@dataclass(frozen=True)
class Example:
    """A prompt and the replies that continue it, with the chosen one first."""

    pair: Pair
    prompt: list[int]
    branches: tuple[Branch, ...]
    truncated: bool = False

    def __len__(self) -> int:
        return len(self.prompt) + sum(len(branch.tokens) for branch in self.branches)


class Renderer:
    def __init__(self, tokenizer: Any, max_length: int) -> None:
        self._tokenizer, self._max_length = tokenizer, max_length
        self._template = None if tokenizer.chat_template else PLAIN_TEMPLATE
        added = tokenizer.added_tokens_decoder.values()
        self._control_tokens = [token.content for token in added if token.special]

    def take(self, pairs: Iterable[Pair], cap: int | None) -> tuple[list[Example], dict[str, str]]:
        """The first `cap` usable pairs, and the reason for leaving out each of the others."""
        examples: list[Example] = []
        left_out = {}
        for pair in pairs:
            try:
                if len(examples) == cap:
                    raise UnusableError("over_max_pairs")
                examples.append(self.render(pair))
            except UnusableError as reason:
                left_out[pair.id] = str(reason)
        return examples, left_out

    def render(self, pair: Pair) -> Example:
        """The oldest turns are cut until the longer reply fits. A reply is never cut."""
        for message in [*pair.prompt, *pair.chosen, *pair.rejected]:
            text = message["content"] + (message.get("tool_calls") or "")
            if any(token in text for token in self._control_tokens):
                raise UnusableError("control_token_in_text")  # it would forge a turn
        system = pair.prompt[:1] if pair.prompt[0]["role"] == "system" else []
        user_turns = [i for i, message in enumerate(pair.prompt) if message["role"] == "user"]
        for prompt in [pair.prompt, *(system + pair.prompt[i:] for i in user_turns[1:])]:
            sides = [self._side(prompt, side, pair.tools) for side in (pair.chosen, pair.rejected)]
            if max(len(side.tokens) for side in sides) <= self._max_length:
                return self._share_prompt(pair, sides, truncated=prompt is not pair.prompt)
        raise UnusableError("over_max_length")

    @staticmethod
    def _share_prompt(pair: Pair, sides: list[Branch], truncated: bool) -> Example:
        if sides[0].tokens == sides[1].tokens:
            raise UnusableError("identical_tokens")
        if not all(any(side.scored) and not side.scored[0] for side in sides):
            raise UnusableError("nothing_to_score")
        shared = _shared_length(*(side.tokens[: side.scored.index(True)] for side in sides))
        if not shared:
            raise UnusableError("nothing_to_score")
        branches = tuple(Branch(s.tokens[shared:], s.scored[shared:]) for s in sides)
        return Example(pair, sides[0].tokens[:shared], branches, truncated)

    def _side(self, prompt: list[Message], side: list[Message], tools: str | None) -> Branch:
        """Find each reply by rendering the conversation up to it, and verify what that finds."""
        messages = prompt + side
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
                start, end = (_shared_length(self._encode(t), tokens) for t in (before, through))
                scored[start:end] = [True] * (end - start)
        return Branch(tokens, scored)

    def _text(self, messages: Sequence[Message], tools: str | None, **options: bool) -> str:
        chat = [
            {"role": m["role"], "content": m["content"]}
            | ({"tool_calls": json.loads(calls)} if (calls := m.get("tool_calls")) else {})
            for m in messages
        ]
        try:
            return str(
                self._tokenizer.apply_chat_template(
                    chat,
                    tools=json.loads(tools) if tools else None,
                    chat_template=self._template,
                    tokenize=False,
                    **options,
                )
            )
        except (TemplateError, TypeError, ValueError):
            raise UnusableError("template_refuses_conversation") from None

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer(text, add_special_tokens=False).input_ids)


def _shared_length(one: list[int], other: list[int]) -> int:
    differing = (i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))
