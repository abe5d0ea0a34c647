"""Collect preference pairs of whole episodes, of what follows a step, and of groups of steps."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from statistics import fmean

from headwater.methods.agent_policy.rollouts import Explorer, Rollout
from headwater.methods.agent_policy.settings import AgentPolicySettings
from headwater.records.episodes import Episode, Turn

Group = tuple[Episode, int, int]  # a demonstration, and the start and end of some of its steps


@dataclass(frozen=True)
class Preference:
    """The expert's steps from `start` up to `end`, preferred to `rejected` from the same point."""

    expert: Episode
    start: int
    end: int
    rejected: Sequence[Turn]
    gap: float  # in reward
    logged: Episode | None = None  # where `rejected` came from, unless the policy played it


def from_rollouts(explorer: Explorer, experts: Sequence[Episode], whole: bool) -> list[Preference]:
    """Pair demonstrations with worse rollouts from the start (`whole`) or from each later step."""
    rollouts = [
        Rollout(expert, expert.turns[:start])
        for expert in experts
        for start in ([0] if whole else range(1, len(expert.turns)))
    ]
    settings = explorer.settings
    explorer.play(rollouts, settings.temperature, f"Exploring {'episodes' if whole else 'steps'}")
    return [
        Preference(r.episode, len(r.prefix), len(r.episode.turns), r.turns, gap)
        for r in rollouts
        if r.reward is not None and (gap := _reward(r.episode, settings) - r.reward) > 0
    ]


def from_groups(explorer: Explorer, groups: Sequence[Group]) -> list[Preference]:
    """Pair each group with as many of the policy's own steps, if it then goes on to earn less."""
    sampled = [Rollout(expert, expert.turns[:start], end - start) for expert, start, end in groups]
    explorer.play(sampled, explorer.settings.temperature, "Exploring groups")
    candidates, rollouts = [], []
    for (expert, start, end), rejected in zip(groups, sampled, strict=True):
        chosen = Rollout(expert, expert.turns[:start], turns=list(expert.turns[start:end]))
        if end == len(expert.turns):
            chosen.done, chosen.reward = True, _reward(expert, explorer.settings)
        if [turn.action for turn in rejected.turns] != [turn.action for turn in chosen.turns]:
            candidates.append((expert, start, end, rejected.turns))
            rollouts += [rejected, chosen]
    values = estimate_values(explorer, rollouts)
    return [
        Preference(*candidate, gap)
        for candidate, low, high in zip(candidates, values[::2], values[1::2], strict=True)
        if low is not None and high is not None and (gap := high - low) > 1e-9
    ]


def estimate_values(explorer: Explorer, starts: Sequence[Rollout]) -> list[float | None]:
    """Return the mean final reward of continuing each rollout, or None if every try failed."""
    tries = range(explorer.settings.rollouts)
    continuations = [
        [start] if start.done else [Rollout(start.episode, start.history) for _ in tries]
        for start in starts
    ]
    explorer.play(list(chain(*continuations)), explorer.settings.temperature, "Valuing groups")
    rewards = ([r.reward for r in rollouts if r.reward is not None] for rollouts in continuations)
    return [fmean(finals) if finals else None for finals in rewards]


def from_logs(
    experts: Sequence[Episode], episodes: Sequence[Episode], settings: AgentPolicySettings
) -> list[Preference]:
    """Pair each demonstration with a worse logged episode on its task, taking those in turn."""

    def task(episode: Episode) -> str | None:
        return episode.segment if settings.same_task == "segment" else repr(episode.prompt)

    failures, pairs = defaultdict(list), []
    for episode in episodes:
        if not is_expert(episode, settings) and task(episode) is not None:
            failures[task(episode)].append(episode)
    for expert in experts:
        if queue := failures.get(task(expert)):
            queue.append(failure := queue.pop(0))
            gap = _reward(expert, settings) - _reward(failure, settings)
            pairs.append(Preference(expert, 0, len(expert.turns), failure.turns, gap, failure))
    return pairs


def is_expert(episode: Episode, settings: AgentPolicySettings) -> bool:
    return _reward(episode, settings) >= settings.expert_reward


def _reward(episode: Episode, settings: AgentPolicySettings) -> float:
    return settings.expert_reward if episode.reward is None else episode.reward
