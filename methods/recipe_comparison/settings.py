"""The table `[recipe_comparison]` of headwater.toml."""

from headwater.settings.methods import MethodSettings
from headwater.settings.schema import Settings
from headwater.settings.table import Count


class RecipeComparisonSettings(MethodSettings):
    """With this table, online DPO is compared with offline DPO under the settings of `[policy]`."""

    judge: str | None = None
    """A language model to compare replies. Unset: a reward model fitted to the held-out pairs."""
    prompts: Count = 32
    """Held-out prompts that each policy answers."""
    seeds: Count = 1
    """Times that each recipe is trained."""

    def validate_in(self, project: Settings) -> None:
        if project.reward_model.kind == "none":
            raise ValueError('online training needs a reward model, and its kind is "none"')
        if project.policy.recipe == ["none"]:
            raise ValueError('recipe_comparison trains policies, and policy.recipe is "none"')
