"""The table `[color_naming]` of headwater.toml."""

from typing import Annotated

from pydantic import Field

from headwater.assets.base.comparison import ComparisonSettings
from headwater.settings.table import Count


class ColorNamingSettings(ComparisonSettings):
    """With this table, a model's colour words are set beside the world's languages."""

    data: str
    """A folder with `chips.csv` and the World Color Survey's counts. It is not shipped."""
    wordings: Annotated[int, Field(ge=1, le=3)] = 3
    """Ways of asking for a colour's English name."""
    words: list[Annotated[int, Field(ge=2, le=14)]] = [4]
    """The sizes of vocabulary that chains of learning start from."""
    chains: Count = 2
    """Chains for each size."""
    generations: Count = 4
    """Learners in a chain."""
