"""The table `[concept_structure]` of headwater.toml."""

from headwater.assets.base.comparison import ComparisonSettings
from headwater.settings.table import Count, OneOrMore


class ConceptStructureSettings(ComparisonSettings):
    """With this table, a model's representations are compared with people's categories."""

    retired = {"beta": 1.0}

    norms: str
    """A file with `item`, `category`, `typicality` and optionally `study`. It is not shipped."""
    low_is_typical: OneOrMore | None = None
    """Studies in which a low rating means typical. Unset: those with Rosch in their name."""
    every_steps: Count | None = None
    """If set, retrain the policy's first shard and measure it once in this many steps."""
