"""The recipes by name."""

from collections.abc import Callable
from functools import partial

from headwater.models.policy.recipes.context import RecipeContext
from headwater.models.policy.recipes.drift import drift, spin
from headwater.models.policy.recipes.offline import OFFLINE, offline
from headwater.models.policy.recipes.online import iterative_dpo, online_dpo
from headwater.models.policy.recipes.rewarded import grpo, ppo

RECIPES: dict[str, Callable[[RecipeContext], None]] = {
    **{name: partial(offline, name) for name in OFFLINE},
    **{recipe.__name__: recipe for recipe in (online_dpo, iterative_dpo, drift, spin, ppo, grpo)},
}
