"""The table `[elicitation]` of headwater.toml."""

import re
from typing import Literal, Self

from pydantic import model_validator

from headwater.settings.gate import NUMBER
from headwater.settings.methods import MethodSettings, MethodSource
from headwater.settings.table import SMALL_CHAT_MODEL, Count, OneOrMore, Private, Value

_LIMIT = re.compile(rf"\s*(.+?)\s*([<>]=?)\s*({NUMBER})\s*")


class ElicitationSettings(MethodSettings):
    """Learn what one person prefers among some items, from their answers to `headwater choose`."""

    retired = {"prior_pairs": 5}

    items: str = "registry"
    """A file of items; or `registry` for the policy's versions, or `registry:ASSET`."""
    features: OneOrMore = []
    """The numeric columns that the choice is about. Unset: all of a file's, or the main metrics."""
    title: str | None = None
    """The column that names an item."""
    limits: Private[OneOrMore] = []
    """Conditions that every item shown must meet, such as `price <= 250000`."""
    description: Private[str] = ""
    """What the person wants, in their words. A language model turns it into a prior."""
    model: str = SMALL_CHAT_MODEL
    """The language model that reads `description`."""
    person: Private[Value | None] = None
    """Who chooses, so that `trace` and `erase` reach their answers."""
    answers: str = "choices.jsonl"
    """The file that the answers are appended to."""
    space: Literal["autoencoder", "pca", "raw"] = "raw"
    """Where the utility is learned: `autoencoder`, `pca` or `raw`. Small tables are always raw."""
    dimensions: Count = 6
    """The dimensions of the `autoencoder` or `pca` space."""

    @property
    def registry(self) -> str | None:
        """The asset whose versions are the items, or None if the items are in a file."""
        kind, _, asset = self.items.partition(":")
        return (asset or "policy") if kind == "registry" else None

    @property
    def bounds(self) -> list[tuple[str, str, float]]:
        """Each limit's column, sign and number."""
        return [(m[1], m[2], float(m[3])) for m in map(_LIMIT.fullmatch, self.limits) if m]

    @model_validator(mode="after")
    def _has_readable_limits(self) -> Self:
        if not all(map(_LIMIT.fullmatch, self.limits)):
            raise ValueError('a limit is a column, a sign and a number, such as "price <= 250000"')
        return self

    @property
    def method_sources(self) -> dict[str, MethodSource]:
        return {"elicitation": MethodSource()}
