"""The recipes by name."""

from headwater.models.policy.recipes.drift import drift, spin
from headwater.models.policy.recipes.offline import dpo, kto, sft
from headwater.models.policy.recipes.online import iterative_dpo, online_dpo
from headwater.models.policy.recipes.rewarded import grpo, ppo

_ALL = [sft, dpo, kto, online_dpo, iterative_dpo, drift, spin, ppo, grpo]
RECIPES = {recipe.__name__: recipe for recipe in _ALL}
