"""The interfaces of the models that read text. `headwater.models` implements them."""

from collections.abc import Sequence, Set
from typing import NamedTuple, Protocol

from headwater.errors import HeadwaterError
from headwater.records.schema import Message
from headwater.storage.cache import Owners

Conversation = Sequence[Message]


class RefusedError(HeadwaterError):
    """A model rejected one input, such as one that is too long. It may accept others."""


class LanguageModel(Protocol):
    """A chat model, local or remote. Results are cached under the rows in `owners`."""

    @property
    def name(self) -> str: ...

    def generate(
        self,
        conversations: Sequence[Conversation],
        max_tokens: int,
        temperature: float = 0.0,
        seed: int = 0,
        owners: Owners = (),
    ) -> list[str]:
        """Generate the next reply in each conversation."""

    def score(
        self, conversation: Conversation, replies: Sequence[str], owners: Owners = ()
    ) -> list[float]:
        """Return the log-probability of each reply. Only a local model supports this."""

    def choose(
        self, conversation: Conversation, options: Sequence[str], owners: Owners = ()
    ) -> int | None:
        """Return the index of the option that the model answers with, or None."""

    def option_probabilities(
        self,
        conversations: Sequence[Conversation],
        options: Sequence[Sequence[str]],
        temperature: float = 0.0,
        seed: int = 0,
    ) -> list[list[float] | None]:
        """Return, per conversation, the probability that the reply begins with each option.

        An endpoint is sampled once, at this temperature, and gives a one-hot list or None.
        """

    def length_of(self, text: str) -> int:
        """Return the text's length in tokens or, for an endpoint, in characters."""


class Entity(NamedTuple):
    start: int
    end: int
    label: str  # as the model names it, without B- or I-
    score: float


class Tagger(Protocol):
    """A token-classification model."""

    @property
    def identity(self) -> str: ...

    @property
    def labels(self) -> Sequence[str]: ...

    @property
    def words(self) -> Set[str]:
        """The words that are single tokens of its vocabulary, with their case."""

    def __call__(self, texts: Sequence[str]) -> list[list[Entity]]: ...
