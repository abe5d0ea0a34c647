"""Turn conversations into tokens with the model's own chat template, and mark the trained ones."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress, groupby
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
    """A whole conversation's tokens, and its loss mask."""

    tokens: tuple[int, ...]
    loss_mask: tuple[bool, ...]  # true on what the assistant says after the prompt

    @classmethod
    def join(cls, prompt: Sequence[int], reply: Sequence[int]) -> "TokenizedSequence":
        return cls((*prompt, *reply), (False,) * len(prompt) + (True,) * len(reply))

    @property
    def prompt_length(self) -> int:
        return self.loss_mask.index(True)

    @property
    def reply_length(self) -> int:
        return sum(self.loss_mask)


@dataclass(frozen=True)
class TokenizedExample:
    raw: Example
    sequences: tuple[TokenizedSequence, ...]  # a reply has one; a pair has chosen, then rejected
    truncated: bool = False


Examples = Sequence[TokenizedExample]


class Renderer:
    """Tokenizes conversations for one model, within `max_length` tokens."""

    def __init__(self, tokenizer: Any, max_length: int) -> None:
        self.tokenizer, self.max_length = tokenizer, max_length
        self._template = None if tokenizer.chat_template else PLAIN_TEMPLATE
        added = tokenizer.added_tokens_decoder.values()
        self._control_tokens = [token.content for token in added if token.special]
        self._encode = lru_cache(64)(self._tokens)  # pairs that share a prompt come together

    def take(
        self, examples: Iterable[Example], cap: int | None
    ) -> tuple[list[TokenizedExample], dict[str, str]]:
        """Return the first `cap` usable examples, and why each other row was left out."""
        tokenized: list[TokenizedExample] = []
        left_out = {}
        for example in examples:
            try:
                if len(tokenized) == cap:
                    raise UnusableError("over_max_pairs")
                tokenized.append(self.render(example))
            except UnusableError as reason:
                left_out[example.origin.id] = str(reason)
        return tokenized, left_out

    def render(self, example: Example, cut: bool = True) -> TokenizedExample:
        """Tokenize an example. With `cut`, the oldest turns are dropped until every reply fits."""
        sequences, truncated = list[TokenizedSequence](), False
        for prompt, sides in groupby(example.sides, key=lambda side: side[0]):
            replies = [reply for _, reply in sides]
            rendered, was_cut = self.continuations(prompt, replies, example.origin.tools)
            sequences += rendered
            truncated |= was_cut
        if truncated and not cut:
            raise UnusableError("over_max_length")
        if len(set(sequences)) < len(sequences):
            raise UnusableError("identical_tokens")
        return TokenizedExample(example, tuple(sequences), truncated)

    def continuations(
        self, prompt: Messages, replies: Sequence[Messages], tools: str | None = None
    ) -> tuple[list[TokenizedSequence], bool]:
        """Tokenize each reply after the same turns of the prompt, and say if any turn was cut."""
        self._refuse_control_tokens([*prompt, *(message for reply in replies for message in reply)])
        for kept in _shortenings(prompt):
            sequences = [self._sequence(kept, reply, tools) for reply in replies]
            if max(len(sequence.tokens) for sequence in sequences) <= self.max_length:
                if any(not any(mask) or mask[0] for _, mask in sequences):
                    raise UnusableError("nothing_to_score")
                return sequences, kept is not prompt
        raise UnusableError("over_max_length")

    def prompt(
        self, messages: Messages, max_new_tokens: int, tools: str | None = None, cut: bool = True
    ) -> tuple[int, ...]:
        """Return the tokens that the next reply is generated from, leaving room for that reply."""
        self._refuse_control_tokens(messages)
        for kept in _shortenings(messages) if cut else [messages]:
            tokens = self._encode(self._text(kept, tools, add_generation_prompt=True))
            if len(tokens) + max_new_tokens <= self.max_length:
                return tokens
        raise UnusableError("over_max_length")

    def reply_prefix(self, text: str) -> tuple[int, ...]:
        """Return the tokens that follow a prompt when the reply begins with this text."""
        question, marker = Message(role="user", content="a"), "\ue000"
        prompt = self._text([question], None, add_generation_prompt=True)
        whole = self._text([question, Message(role="assistant", content=marker)], None)
        lead = whole[len(prompt) :].partition(marker)[0] if whole.startswith(prompt) else ""
        return self._tokens(lead + text)

    def end_of_turn(self) -> set[int]:
        """Return the special token with which the template closes a reply, and the end of text."""
        exchange = [Message(role="user", content="a")], [Message(role="assistant", content="b")]
        reply = compress(*self._sequence(*exchange, None))
        spelling = self.tokenizer.convert_ids_to_tokens
        special = [token for token in reply if spelling(token) in self._control_tokens]
        return {*special[-1:], self.tokenizer.eos_token_id} - {None}

    def _refuse_control_tokens(self, messages: Messages) -> None:
        for message in messages:
            text = " ".join(value for value in message.values() if isinstance(value, str))
            if any(token in text for token in self._control_tokens):
                raise UnusableError("control_token_in_text")  # it would forge a turn

    def _sequence(self, prompt: Messages, reply: Messages, tools: str | None) -> TokenizedSequence:
        """Tokenize a conversation, locating each reply by rendering the turns up to it."""
        messages = prompt + reply
        text = self._text(messages, tools)
        tokens = self._encode(text)
        loss_mask = [False] * len(tokens)
        for index in range(len(prompt), len(messages)):
            if messages[index]["role"] == "assistant" and messages[index].get("weight") != 0:
                before = self._text(messages[:index], tools, add_generation_prompt=True)
                through = self._text(messages[: index + 1], tools)
                if not (through.startswith(before) and text.startswith(through)):
                    raise UnusableError("template_rewrites_prompt")
                # A token may straddle the boundary. It then belongs to the reply.
                start, end = (shared_length(self._encode(t), tokens) for t in (before, through))
                loss_mask[start:end] = [True] * (end - start)
        return TokenizedSequence(tokens, tuple(loss_mask))

    def _text(self, messages: Messages, tools: str | None, **options: bool) -> str:
        try:
            chat, schemas = as_chat(messages), json.loads(tools) if tools else None
            text = self.tokenizer.apply_chat_template(
                chat, tools=schemas, chat_template=self._template, tokenize=False, **options
            )
            return str(text)
        except (TemplateError, TypeError, ValueError):
            raise UnusableError("template_refuses_conversation") from None

    def _tokens(self, text: str) -> tuple[int, ...]:
        return tuple(self.tokenizer(text, add_special_tokens=False).input_ids)


def shared_length(one: Sequence[int], other: Sequence[int]) -> int:
    """Return the length of the common prefix."""
    differing = (i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _shortenings(prompt: Messages) -> Iterator[Messages]:
    """Yield the prompt, then ever shorter ones that start at a user turn. A system turn stays."""
    yield prompt
    system = prompt[:1] if prompt[0]["role"] == "system" else []
    user_turns = [index for index, message in enumerate(prompt) if message["role"] == "user"]
    yield from (system + prompt[index:] for index in user_turns[1:])
