"""A Hugging Face chat model on this machine."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from scipy.special import softmax

from headwater.compute.protocols import Conversation, RefusedError
from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.packing import distinct_tokens
from headwater.models.policy.rendering import TokenizedSequence, UnusableError
from headwater.models.policy.sampling import Request, Sampling
from headwater.records.schema import Message
from headwater.storage.cache import Owners

_GROUP_ROWS = {"cpu": 768, "mps": 2048, "cuda": 8192}


class LocalModel:
    """The `LanguageModel` protocol on a `CausalModel`."""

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
        return self._sample(conversations, (), Sampling(max_tokens, temperature), seed, owners)

    def score(
        self, conversation: Conversation, replies: Sequence[str], owners: Owners = ()
    ) -> list[float]:
        return [total for _, total in self._scored(conversation, replies, owners)]

    def choose(
        self, conversation: Conversation, options: Sequence[str], owners: Owners = ()
    ) -> int | None:
        """Return the index of the likeliest option per token, which is fair to long options."""
        scored = self._scored(conversation, options, owners)
        means = [total / sequence.reply_length for sequence, total in scored]
        return means.index(max(means))

    def option_probabilities(
        self,
        conversations: Sequence[Conversation],
        options: Sequence[Sequence[str]],
        temperature: float = 0.0,
        seed: int = 0,
    ) -> list[list[float] | None]:
        """Return each conversation's softmax over its options' log-probabilities."""
        questions, tokenize = [], cache(self._renderer.reply_prefix)
        with self._refusing():
            for conversation, choices in zip(conversations, options, strict=True):
                replies = list(map(tokenize, choices))
                prompt = self._renderer.prompt([*conversation], max(map(len, replies)))
                questions.append([TokenizedSequence.join(prompt, reply) for reply in replies])
        # Neighbours are scored together, so that few-shot examples which they share are read once.
        groups = list(_group_questions(questions, _GROUP_ROWS[self.model.device.type]))
        scores: dict[TokenizedSequence, float] = {}
        for group_scores in self.model.score(groups, f"Asking {self.name}"):
            scores |= group_scores
        return [softmax([scores[option] for option in question]).tolist() for question in questions]

    def length_of(self, text: str) -> int:
        return len(self._renderer.reply_prefix(text))

    def continue_from(
        self, conversations: Sequence[Conversation], prefill: str, sampling: Sampling, seed: int
    ) -> list[str]:
        """Return the rest of each reply that is made to begin with `prefill`."""
        return self._sample(conversations, self._renderer.reply_prefix(prefill), sampling, seed)

    def _sample(
        self,
        conversations: Sequence[Conversation],
        prefill: tuple[int, ...],
        sampling: Sampling,
        seed: int,
        owners: Owners = (),
    ) -> list[str]:
        reserved = sampling.max_tokens + len(prefill)
        with self._refusing():
            prompts = [self._renderer.prompt([*messages], reserved) for messages in conversations]
        requests = [Request(prompt + prefill, seed) for prompt in prompts]
        samples = self.model.sample(requests, sampling, f"Asking {self.name}", owners)
        return [sample.text for sample in samples]

    def _scored(
        self, conversation: Conversation, replies: Sequence[str], owners: Owners
    ) -> list[tuple[TokenizedSequence, float]]:
        messages = [[Message(role="assistant", content=reply)] for reply in replies]
        with self._refusing():
            sequences = self._renderer.continuations([*conversation], messages)
        [scores] = self.model.score([sequences], f"Asking {self.name}", owners)
        return [(sequence, scores[sequence]) for sequence in sequences]

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except UnusableError as reason:
            raise RefusedError(f"{self.name} cannot take the conversation: {reason}.") from None


def _group_questions(
    questions: Sequence[list[TokenizedSequence]], budget: int
) -> Iterator[list[TokenizedSequence]]:
    """Join consecutive questions, until they add about `budget` tokens to the group's first."""
    group, tokens = list[TokenizedSequence](), 0
    for question in questions:
        if group:
            tokens += distinct_tokens([group[-1], *question]) - distinct_tokens(group[-1:])
        if tokens > budget:
            yield group
            group, tokens = [], 0
        group += question
    if group:
        yield group
