"""What the pipeline asks of models that read text. `headwater.models` supplies them."""

from collections.abc import Sequence, Set
from typing import NamedTuple, Protocol

from headwater.errors import HeadwaterError
from headwater.records.schema import Message
from headwater.storage.cache import Owners

Conversation = Sequence[Message]


class RefusedError(HeadwaterError):
    """A model cannot take one input, such as one that is too long. It may take others."""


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
        """The next reply in each conversation."""

    def score(
        self, conversation: Conversation, replies: Sequence[str], owners: Owners = ()
    ) -> list[float]:
        """The log-probability of each reply. Only a local model can give it."""

    def choose(
        self, conversation: Conversation, options: Sequence[str], owners: Owners = ()
    ) -> int | None:
        """Which of the options the model answers with, if any."""

    def chances(
        self,
        conversations: Sequence[Conversation],
        options: Sequence[Sequence[str]],
        temperature: float = 0.0,
        seed: int = 0,
    ) -> list[list[float] | None]:
        """For each conversation, the probability that the reply begins with each of its options.

        An endpoint is asked once, at this temperature, and gives a 1 among 0s, or None.
        """

    def length_of(self, text: str) -> int:
        """In tokens or, for an endpoint, in characters."""


class Entity(NamedTuple):
    start: int
    end: int
    label: str  # the model's own, without B- or I-
    score: float


class Tagger(Protocol):
    """A token-classification model."""

    @property
    def identity(self) -> str: ...

    @property
    def labels(self) -> Sequence[str]: ...

    @property
    def words(self) -> Set[str]:
        """The words that its vocabulary holds whole, in their case."""

    def __call__(self, texts: Sequence[str]) -> list[list[Entity]]: ...
