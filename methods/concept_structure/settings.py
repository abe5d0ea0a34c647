"""The table `[concept_structure]` of headwater.toml."""

from headwater.assets.base.comparison import ComparisonSettings
from headwater.settings.table import Count, OneOrMore, Positive


class ConceptStructureSettings(ComparisonSettings):
    """With this table, a model's representations are compared with people's categories."""

    norms: str
    """A file of `item`, `category`, `typicality` and perhaps `study`. It is not shipped."""
    low_is_typical: OneOrMore | None = None
    """Studies whose scale runs downwards. Unset: those with Rosch in their name."""
    beta: Positive = 1.0
    """The weight of distortion beside complexity."""
    every_steps: Count | None = None
    """Also train the policy's first shard again, and measure it this often on the way."""
