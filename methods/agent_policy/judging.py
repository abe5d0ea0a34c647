"""Score agents on held-out episodes: by trying the tasks, or else by likelihood."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from headwater.methods.agent_policy.preferences import is_expert
from headwater.methods.agent_policy.rollouts import Act, Explorer, Run
from headwater.methods.agent_policy.settings import AgentPolicySettings
from headwater.methods.agent_policy.trainer import demonstration
from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.packing import lengths_of, sides_of
from headwater.models.policy.rendering import UnusableError
from headwater.records.episodes import Episode
from headwater.stats.intervals import Floats

Scored = tuple[list[Episode], dict[str, Floats]]


def rewards(
    policies: Mapping[str, CausalModel],
    episodes: Sequence[Episode],
    act: Act,
    settings: AgentPolicySettings,
) -> Scored:
    """A rollout with a fault counts as the worst that any got, or as 0."""
    most, found = next(iter(policies.values())).cap(settings.max_episodes), []
    tasks = list({repr(own.prompt): own for own in episodes}.values())[:most]
    for name, policy in policies.items():
        runs = [Run(task, ()) for task in tasks]
        Explorer(policy, act, settings, 0).play(runs, 0.0, f"Acting with the {name}")
        found.append([run.reward for run in runs])
        policy.unload()
    earned = np.array(found, float)
    return tasks, dict(
        zip(policies, np.nan_to_num(earned, nan=np.nanmin(earned, initial=0)), strict=True)
    )


def likelihoods(
    policies: Mapping[str, CausalModel], episodes: Sequence[Episode], settings: AgentPolicySettings
) -> Scored:
    most = next(iter(policies.values())).cap(settings.max_episodes)
    renderers = [policy.renderer(settings.max_length) for policy in policies.values()]
    asked, rendered = list[Episode](), []
    for episode in episodes:
        if is_expert(episode, settings) and len(asked) != most:
            with suppress(UnusableError):
                rendered.append([demonstration(own, episode)[1] for own in renderers])
                asked.append(episode)
    scores = {}
    for (name, policy), examples in zip(
        policies.items(), zip(*rendered, strict=True), strict=False
    ):
        totals = policy.log_probs(examples, f"Scoring with the {name}")[:, 0].double().numpy()
        scores[name] = np.exp(totals / lengths_of(sides_of(examples)))
        policy.unload()
    return asked, scores
