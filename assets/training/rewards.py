"""Load and fingerprint the reward that `policy.reward` names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from headwater.assets.inputs.checkpoints import scorer_of
from headwater.ledger.entries import Build
from headwater.settings.training import VERIFIERS
from headwater.settings.user_code import UserCode
from headwater.steps.contract import Context

if TYPE_CHECKING:
    from headwater.models.reinforcement.rewards import Reward, Score
    from headwater.records.examples import Example


def reward_identity(context: Context) -> str | None:
    """Hash the reward's code or pattern. Return None for a reward model, which is a step input."""
    settings = context.settings.policy
    if not settings.verifies:
        return None
    if settings.reward in VERIFIERS:  # a pattern may quote people, so the hash is keyed
        return context.workspace.key.hash("settings", [settings.reward, settings.reward_pattern])
    return _user_code(context).identity()


def reward_of(context: Context) -> Reward:
    from headwater.models.reinforcement.rewards import EXACT, NUMBER, by_function, by_pattern

    settings = context.settings.policy
    if settings.reward == "reward_model":
        return _model_reward(context, context.current("reward_model"))
    if settings.reward == "pattern" and settings.reward_pattern is not None:
        return by_pattern(settings.reward_pattern)
    return {"exact": EXACT, "number": NUMBER}.get(settings.reward) or by_function(
        _user_code(context)
    )


def _user_code(context: Context) -> UserCode:
    return UserCode(context.settings.policy.reward, "policy.reward", context.workspace.folder)


def _model_reward(context: Context, build: Build) -> Reward:
    from headwater.models.reinforcement.rewards import Reward, as_score
    from headwater.records.examples import as_reply
    from headwater.records.schema import Message

    scorer = scorer_of(context, build)

    def score(examples: Sequence[Example], texts: Sequence[str]) -> list[Score]:
        messages = (Message(role="assistant", content=text) for text in texts)
        scores = scorer(list(map(as_reply, examples, messages)))[:, 0]
        return [as_score(value, "The reward model") for value in scores]

    return Reward(score, build.version)
