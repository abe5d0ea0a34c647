"""A Hugging Face chat model on this machine."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from scipy.special import softmax

from headwater.compute.protocols import Conversation, RefusedError
from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.packing import PACK_ROWS, distinct_tokens
from headwater.models.policy.rendering import TokenizedSequence, UnusableError
from headwater.models.policy.sampling import Request, Sampling
from headwater.records.schema import Message
from headwater.storage.cache import Owners


class LocalModel:
    def __init__(self, name: str, model: CausalModel) -> None:
        self.name, self.model, self._renderer = name, model, model.renderer()

    def generate(
        self,
        conversations: Sequence[Conversation],
        max_tokens: int,
        temperature: float = 0.0,
        seed: int = 0,
        owners: Owners = (),
    ) -> list[str]:
        with self._refusing():
            requests = [
                Request(self._renderer.prompt([*c], max_tokens), seed) for c in conversations
            ]
        how = Sampling(max_tokens, temperature)
        return [s.text for s in self.model.sample(requests, how, f"Asking {self.name}", owners)]

    def score(
        self, conversation: Conversation, replies: Sequence[str], owners: Owners = ()
    ) -> list[float]:
        return [total for _, total in self._scored(conversation, replies, owners)]

    def choose(
        self, conversation: Conversation, options: Sequence[str], owners: Owners = ()
    ) -> int | None:
        """The likeliest per token, so that a long option has the chance that a short one has."""
        means = [
            total / sum(side.scored) for side, total in self._scored(conversation, options, owners)
        ]
        return means.index(max(means))

    def chances(
        self,
        conversations: Sequence[Conversation],
        options: Sequence[Sequence[str]],
        temperature: float = 0.0,
        seed: int = 0,
    ) -> list[list[float] | None]:
        """Neighbours are scored together, so that examples which they share are read once."""
        asked, opening = [], cache(self._renderer.opening_of_reply)
        with self._refusing():
            for conversation, own in zip(conversations, options, strict=True):
                replies = list(map(opening, own))
                prompt = self._renderer.prompt([*conversation], max(map(len, replies)))
                unscored = (False,) * len(prompt)
                asked.append(
                    [TokenizedSequence(prompt + r, unscored + (True,) * len(r)) for r in replies]
                )
        groups = list(_together(asked, 2 * PACK_ROWS[self.model.device.type]))
        found = self.model.score(groups, f"Asking {self.name}")
        scores = {side: score for own in found for side, score in own.items()}
        return [softmax([scores[side] for side in sides]).tolist() for sides in asked]

    def length_of(self, text: str) -> int:
        return len(self._renderer.opening_of_reply(text))

    def continue_from(
        self, conversations: Sequence[Conversation], opening: str, how: Sampling, seed: int
    ) -> list[str]:
        """The rest of a reply whose first words are put in its mouth."""
        words = self._renderer.opening_of_reply(opening)
        with self._refusing():
            prompts = [
                self._renderer.prompt([*c], how.max_tokens + len(words)) for c in conversations
            ]
        requests = [Request(prompt + words, seed) for prompt in prompts]
        return [own.text for own in self.model.sample(requests, how, f"Asking {self.name}")]

    def _scored(
        self, conversation: Conversation, replies: Sequence[str], owners: Owners
    ) -> list[tuple[TokenizedSequence, float]]:
        said = [[Message(role="assistant", content=reply)] for reply in replies]
        with self._refusing():
            sides, _ = self._renderer.continuations([*conversation], said)
        [scores] = self.model.score([sides], f"Asking {self.name}", owners)
        return [(side, scores[side]) for side in sides]

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except UnusableError as reason:
            raise RefusedError(f"{self.name} cannot take the conversation: {reason}.") from None


def _together(
    asked: Sequence[list[TokenizedSequence]], budget: int
) -> Iterator[list[TokenizedSequence]]:
    """Runs of questions, each up to about `budget` rows beyond its first question."""
    group, rows = list[TokenizedSequence](), 0
    for sides in asked:
        if group:
            rows += distinct_tokens([group[-1], *sides]) - distinct_tokens(group[-1:])
        if rows > budget:
            yield group
            group, rows = [], 0
        group += sides
    if group:
        yield group
