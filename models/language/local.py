"""A Hugging Face chat model on this machine."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from headwater.cache import Cache, Owners
from headwater.language import Conversation, RefusedError
from headwater.models.hub import ModelFiles
from headwater.models.loading import choose_device
from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.rendering import Side, UnusableError
from headwater.models.policy.sampling import Request, Sampling
from headwater.records import Message


class LocalModel:
    def __init__(self, name: str, files: ModelFiles, device: str, cache: Cache) -> None:
        self.name, self._model = name, CausalModel(files, choose_device(device), cache)
        self._renderer = self._model.renderer()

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
        return [s.text for s in self._model.sample(requests, how, f"Asking {self.name}", owners)]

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

    def _scored(
        self, conversation: Conversation, replies: Sequence[str], owners: Owners
    ) -> list[tuple[Side, float]]:
        said = [[Message(role="assistant", content=reply)] for reply in replies]
        with self._refusing():
            sides, _ = self._renderer.continuations([*conversation], said)
        [scores] = self._model.score([sides], f"Asking {self.name}", owners)
        return [(side, scores[side]) for side in sides]

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except UnusableError as reason:
            raise RefusedError(f"{self.name} cannot take the conversation: {reason}.") from None
