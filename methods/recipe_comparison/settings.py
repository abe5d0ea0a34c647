"""The table `[recipe_comparison]` of headwater.toml."""

from headwater.settings.methods import MethodSettings
from headwater.settings.schema import Settings
from headwater.settings.table import Count


class RecipeComparisonSettings(MethodSettings):
    """With this table, online DPO is compared with offline DPO under the settings of `[policy]`."""

    judge: str | None = None
    """A language model to compare replies. Unset: a reward model fitted to the held-out pairs."""
    prompts: Count = 32
    """How many held-out prompts each policy answers."""
    seeds: Count = 1
    """How many times each recipe is trained, each with another seed."""

    def validate_in(self, project: Settings) -> None:
        if project.reward_model.kind == "none":
            raise ValueError('online DPO needs a reward model, but reward_model.kind is "none"')
        if project.policy.recipe == ["none"]:
            raise ValueError('recipe_comparison trains policies, and policy.recipe is "none"')
