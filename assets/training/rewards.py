"""The reward that `policy.reward` names, and what each policy earns of it on held-out prompts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from headwater.assets.inputs.checkpoints import policy_of, scorer_of
from headwater.ledger.entries import Build
from headwater.progress import log
from headwater.settings.training import VERIFIERS
from headwater.settings.user_code import UserCode
from headwater.steps.contract import Context

if TYPE_CHECKING:
    from headwater.models.reinforcement.rewards import Reward, Score
    from headwater.records.examples import Example


def reward_identity(context: Context) -> str | None:
    """A reward model is an input instead. A pattern may quote people's words, so it is hashed."""
    settings = context.settings.policy
    if not settings.verifies:
        return None
    if settings.reward in VERIFIERS:
        return context.workspace.key.hash("settings", [settings.reward, settings.reward_pattern])
    return _code(context).identity()


def reward_of(context: Context) -> Reward:
    from headwater.models.reinforcement.rewards import EXACT, NUMBER, by_function, by_pattern

    settings = context.settings.policy
    if settings.reward == "reward_model":
        return _learned(context, context.current("reward_model"))
    if settings.reward == "pattern" and settings.reward_pattern is not None:
        return by_pattern(settings.reward_pattern)
    return {"exact": EXACT, "number": NUMBER}.get(settings.reward) or by_function(_code(context))


def judge_rewards(
    context: Context, builds: Mapping[str, Build], held_out: Sequence[Example]
) -> tuple[dict[str, float], list[Example]]:
    """On greedy replies. One that the reward cannot score counts as the worst that it did."""
    import numpy as np

    from headwater.models.policy.recipes.rewarded import problems
    from headwater.models.policy.sampling import Sampling
    from headwater.models.policy.writing import answerable, answers
    from headwater.models.reinforcement.rewards import Unscored
    from headwater.stats.intervals import with_leads

    settings, reward = context.settings.policy, reward_of(context)
    policies = {name: policy_of(context, build) for name, build in builds.items()}
    policies["base"] = (candidate := policies["candidate"]).base()
    room, limit = settings.max_new_tokens, settings.max_length
    lessons = problems(held_out, reward, candidate.renderer(limit), room)[0]
    most = candidate.cap(context.settings.evaluation.max_pairs) or len(lessons)
    lessons, found = answerable([*policies.values()], lessons, room, limit, most), []
    for name, policy in policies.items() if lessons else ():
        said = answers(policy, lessons, Sampling(room), limit, name.replace("base", "base model"))
        scores = reward.score(lessons, [sample.text for sample in said])
        if fault := next((own for own in scores if isinstance(own, Unscored)), None):
            log.warning(f"evaluation: {fault.reason}, on a reply of the {name}.")
        found.append([np.nan if isinstance(own, Unscored) else own for own in scores])
        policy.unload()
    if np.isnan(found).all():
        return {"reward.items": 0.0}, []
    earned = dict(zip(policies, np.nan_to_num(found, nan=np.nanmin(found)), strict=True))
    return with_leads("reward", earned), lessons


def _code(context: Context) -> UserCode:
    return UserCode(context.settings.policy.reward, "policy.reward", context.workspace.folder)


def _learned(context: Context, build: Build) -> Reward:
    from headwater.models.reinforcement.rewards import Reward, as_score
    from headwater.records.examples import as_reply

    scorer = scorer_of(context, build)

    def score(lessons: Sequence[Example], texts: Sequence[str]) -> list[Score]:
        scores = scorer(list(map(as_reply, lessons, texts)))[:, 0]
        return [as_score(own, "The reward model") for own in scores]

    return Reward(score, build.version)
