"""Score agents on held-out episodes, by trying the tasks or else by likelihood."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from headwater.methods.agent_policy.preferences import is_expert
from headwater.methods.agent_policy.rollouts import EnvStep, Explorer, Rollout
from headwater.methods.agent_policy.settings import AgentPolicySettings
from headwater.methods.agent_policy.trainer import tokenize_episode
from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.packing import lengths_of, sequences_of
from headwater.models.policy.rendering import UnusableError
from headwater.records.episodes import Episode
from headwater.stats.intervals import Floats

Policies = Mapping[str, CausalModel]
Scores = tuple[list[Episode], dict[str, Floats]]  # the episodes used, and each policy's scores


def task_rewards(
    policies: Policies, episodes: Sequence[Episode], settings: AgentPolicySettings, step: EnvStep
) -> Scores:
    """Try each distinct task greedily. A fault scores 0, or the worst reward if that is lower."""
    limit = settings.max_episodes
    tasks, rewards = list({repr(e.prompt): e for e in episodes}.values())[:limit], []
    for name, policy in policies.items():
        rollouts = [Rollout(task, ()) for task in tasks]
        Explorer(policy, step, settings, 0).play(rollouts, 0.0, f"Acting with the {name}")
        rewards.append([rollout.reward for rollout in rollouts])
        policy.unload()
    scores = np.array(rewards, float)
    scores[np.isnan(scores)] = np.nanmin(scores, initial=0)
    return tasks, dict(zip(policies, scores, strict=True))


def expert_likelihoods(
    policies: Policies, episodes: Sequence[Episode], settings: AgentPolicySettings
) -> Scores:
    """Score each demonstration that every policy can read by its probability per action token."""
    limit = settings.max_episodes
    renderers = [policy.renderer(settings.max_length) for policy in policies.values()]
    experts, tokenized, scores = list[Episode](), [], {}
    for episode in episodes:
        if is_expert(episode, settings) and len(experts) != limit:
            with suppress(UnusableError):
                tokenized.append([tokenize_episode(renderer, episode)[1] for renderer in renderers])
                experts.append(episode)
    for name, examples in zip(policies, zip(*tokenized, strict=True), strict=False):
        log_probs = policies[name].log_probs(examples, f"Scoring with the {name}")[:, 0]
        scores[name] = np.exp(log_probs.double().numpy() / lengths_of(sequences_of(examples)))
        policies[name].unload()
    return experts, scores
