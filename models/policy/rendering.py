"""Turn conversations into tokens with the model's own chat template, and mark the trained ones.

Each reply is trained after the very prompt from which it would be served.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import groupby
from typing import NamedTuple, TypeVar, cast

from headwater.models.serving.probes import ANSWER, QUESTION, Chat
from headwater.models.serving.replies import ReplyFormat
from headwater.models.serving.template import UnusableError as UnusableError
from headwater.records.examples import Example, Messages
from headwater.records.openai_chat import openai_messages, openai_tools
from headwater.records.schema import PLACEHOLDER

Fit = TypeVar("Fit")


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


# The sequences whose log-probabilities add up to a reply's. There are several if the reply has
# several turns, and the template writes a turn otherwise once another follows it.
Side = tuple[TokenizedSequence, ...]


@dataclass(frozen=True)
class TokenizedExample:
    raw: Example
    sides: tuple[Side, ...]  # a reply has one; a pair has chosen, then rejected
    change: str | None = None  # a reason code, if part of the row was left out

    @property
    def sequences(self) -> tuple[TokenizedSequence, ...]:
        """Each side's last sequence, which holds all of its turns."""
        return tuple(side[-1] for side in self.sides)

    @property
    def lengths(self) -> list[int]:
        """The number of trained tokens on each side."""
        return [sum(sequence.reply_length for sequence in side) for side in self.sides]


Examples = Sequence[TokenizedExample]


class Renderer:
    """Tokenizes conversations for one model, within `max_length` tokens."""

    def __init__(self, replies: ReplyFormat, max_length: int, thinking: bool = False) -> None:
        """With `thinking`, a prompt for generation lets the model think before it answers."""
        self._replies, self._template = replies, replies.template
        self.max_length, self._thinking = max_length, thinking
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
        """Tokenize an example. With `cut`, the oldest turns are dropped until every reply fits.

        Placeholders are left out of the loss, so that no model learns to say [PERSON_1].
        """
        sides, truncated = list[Side](), False
        for prompt, same_prompt in groupby(example.sides, key=lambda side: side[0]):
            replies = [reply for _, reply in same_prompt]
            rendered, was_cut = self._sides(prompt, replies, example.origin.tools, masks=True)
            sides += rendered
            truncated |= was_cut
        if truncated and not cut:
            raise UnusableError("over_max_length")
        if len(set(sides)) < len(sides):
            raise UnusableError("identical_tokens")
        changes = [f"{kind}_dropped" for kind in sorted(self.dropped(example))]
        change = "oldest_turns_cut" if truncated else next(iter(changes), None)
        return TokenizedExample(example, tuple(sides), change)

    def dropped(self, example: Example) -> set[str]:
        """Name what the template leaves out of an example, and raise if that is essential."""
        tools, lost = openai_tools(example.origin.tools), set()
        for prompt, reply in example.sides:
            for chat in _trained_turns(prompt, reply):
                lost |= self._template.require_whole(chat, tools)
        return lost

    def continuations(
        self, prompt: Messages, replies: Sequence[Messages], tools: str | None = None
    ) -> list[TokenizedSequence]:
        """Tokenize each reply, of one turn, after the same turns of the prompt."""
        return [side[-1] for side in self._sides(prompt, replies, tools)[0]]

    def prompt(
        self, messages: Messages, max_new_tokens: int, tools: str | None = None, cut: bool = True
    ) -> tuple[int, ...]:
        """Return the tokens that the next reply is generated from, leaving room for that reply."""
        schemas = openai_tools(tools)

        def fitting(kept: Messages) -> tuple[int, ...] | None:
            self._template.refuse_control_tokens(chat := openai_messages(kept), schemas)
            self._template.require_whole(chat, schemas)
            tokens = self._encode(self._template.prompt(chat, schemas, self._thinking))
            return tokens if len(tokens) + max_new_tokens <= self.max_length else None

        return _longest_fit(messages, fitting, cut)[0]

    def reply_prefix(self, text: str) -> tuple[int, ...]:
        """Return the tokens that follow a prompt when the reply begins with this text."""
        lead = self._template.split([QUESTION, ANSWER], None)[1].partition(ANSWER["content"])[0]
        return self._tokens(lead + text)

    def _sides(
        self, prompt: Messages, replies: Sequence[Messages], tools: str | None, masks: bool = False
    ) -> tuple[list[Side], bool]:
        """Tokenize each reply after the same turns of the prompt, and say if any turn was cut."""

        def fitting(kept: Messages) -> list[Side] | None:
            sides = [self._side(kept, reply, openai_tools(tools), masks) for reply in replies]
            fits = all(len(tokens) <= self.max_length for side in sides for tokens, _ in side)
            return sides if fits else None

        return _longest_fit(prompt, fitting)

    def _side(self, prompt: Messages, reply: Messages, tools: Chat | None, masks: bool) -> Side:
        """Tokenize a reply turn by turn. A turn extends the last sequence if it can."""
        self._template.refuse_control_tokens(openai_messages(prompt + reply), tools)
        sequences: list[TokenizedSequence] = []
        for chat in _trained_turns(prompt, reply):
            self._template.require_whole(chat, tools)
            before, text = self._template.split(chat, tools)
            whole = before + self._replies.ended(text, "tool_calls" in chat[-1])
            tokens = self._encode(whole)
            # A token may straddle the boundary. It then belongs to the reply.
            start = shared_length(self._encode(before), tokens)
            if not 0 < start < len(tokens):
                raise UnusableError("nothing_to_score")
            extends = sequences and tokens[:start][: len(sequences[-1].tokens)] == sequences[-1][0]
            earlier = sequences.pop().loss_mask if extends else ()
            masked = self._placeholder_tokens(whole, len(before)) if masks else ()
            scored = (i >= start and i not in masked for i in range(len(earlier), len(tokens)))
            sequences.append(TokenizedSequence(tokens, (*earlier, *scored)))
        if not sequences:
            raise UnusableError("nothing_to_score")
        return tuple(sequences)

    def _placeholder_tokens(self, text: str, offset: int) -> set[int]:
        """Return the index of each token that overlaps a placeholder after `offset` characters."""
        tokens, indices = self._encode(text), set[int]()
        for match in PLACEHOLDER.finditer(text, offset):
            before, through = (self._tokens(text[:end]) for end in match.span())
            end = min(len(through), shared_length(through, tokens) + 1, len(tokens) - 1)
            indices.update(range(shared_length(before, tokens), end))
        return indices

    def _tokens(self, text: str) -> tuple[int, ...]:
        return tuple(self._template.tokenizer(text, add_special_tokens=False).input_ids)


def shared_length(one: Sequence[int], other: Sequence[int]) -> int:
    """Return the length of the common prefix."""
    differing = (i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _trained_turns(prompt: Messages, reply: Messages) -> Iterator[Chat]:
    """Yield the conversation up to each turn of the reply that is to be learned."""
    chat = openai_messages(prompt + reply)
    for end, message in enumerate(reply, start=len(prompt) + 1):
        if message["role"] == "assistant" and message.get("weight") != 0:
            yield chat[:end]


def _longest_fit(
    prompt: Messages, fitting: Callable[[Messages], Fit | None], cut: bool = True
) -> tuple[Fit, bool]:
    """Render the longest ending of a prompt that fits, and say whether any turn was cut.

    An ending starts at a user's turn, after any system turn. `fitting` gives None if too long.
    """
    if (whole := fitting(prompt)) is not None:
        return whole, False
    system = prompt[:1] if prompt[0]["role"] == "system" else []
    starts = [index for index, message in enumerate(prompt) if cut and message["role"] == "user"][
        1:
    ]
    from_turn = cache(lambda start: fitting(system + prompt[start:]))
    first = bisect_left(starts, True, key=lambda start: from_turn(start) is not None)
    if first == len(starts):
        raise UnusableError("over_max_length")
    return cast(Fit, from_turn(starts[first])), True
