"""The table `[color_naming]` of headwater.toml."""

from typing import Annotated

from pydantic import Field

from headwater.assets.base.comparison import ComparisonSettings
from headwater.settings.table import Count


class ColorNamingSettings(ComparisonSettings):
    """With this table, a model's colour words are compared with the world's languages."""

    data: str
    """A folder with `chips.csv` and any naming counts. The published data is not shipped."""
    wordings: Annotated[int, Field(ge=1, le=3)] = 3
    """How many different prompts ask for each colour's English name."""
    words: list[Annotated[int, Field(ge=2, le=14)]] = [4]
    """The vocabulary sizes that the chains of iterated learning start from."""
    chains: Count = 2
    """Chains to run for each vocabulary size."""
    generations: Count = 4
    """Generations of learners in each chain."""
