"""The table `[elicitation]` of headwater.toml."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from headwater.settings.gate import NUMBER, SIGNS
from headwater.settings.methods import MethodSettings, OwnSource
from headwater.settings.table import SMALL_CHAT_MODEL, Count, OneOrMore, Private, Value

REGISTRY = "registry"


_LIMIT = re.compile(rf"\s*(.+?)\s*([<>]=?)\s*({NUMBER})\s*")


class ElicitationSettings(MethodSettings):
    """With this table, `headwater choose` learns what one person prefers among some items."""

    items: str = REGISTRY
    """A table of items; or `registry` for the policy's versions, or `registry:ASSET`."""
    features: OneOrMore = []
    """The numeric columns that the choice is about. Unset: all of them."""
    title: str | None = None
    """The column that names an item."""
    limits: Private[OneOrMore] = []
    """What every item that is shown must meet, such as `price <= 250000`."""
    description: Private[str] = ""
    """What the person wants, in their words. A language model turns it into a prior."""
    model: str = SMALL_CHAT_MODEL
    """That language model."""
    prior_pairs: Annotated[int, Field(ge=0, le=100)] = 5
    """Comparisons that the prior answers before the person does."""
    person: Private[Value | None] = None
    """Who chooses, so that `trace` and `erase` reach their answers."""
    answers: str = "choices.jsonl"
    """The file that keeps them."""
    space: Literal["autoencoder", "pca", "raw"] = "autoencoder"
    """Where the utility is learned. Few items or features are always taken raw."""
    dimensions: Count = 6
    """Of that space."""

    @property
    def registry(self) -> str | None:
        """The asset whose versions are the items, unless they are a table's."""
        kind, _, asset = self.items.partition(":")
        return (asset or "policy") if kind == REGISTRY else None

    @property
    def bounds(self) -> list[tuple[str, str, float]]:
        """Each limit's column, sign and number."""
        matches = [_LIMIT.fullmatch(text) for text in self.limits]
        if not all(own and own[2] in SIGNS for own in matches):
            raise ValueError('a limit is a column, a sign and a number, such as "price <= 250000"')
        return [(own[1], own[2], float(own[3])) for own in matches if own]

    @model_validator(mode="after")
    def _has_bounds(self) -> Self:
        _ = self.bounds
        return self

    @property
    def own_sources(self) -> dict[str, OwnSource]:
        return {"elicitation": OwnSource()}
