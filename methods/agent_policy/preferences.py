"""The three sets of pairs: of whole episodes, of what follows a step, and of groups of steps."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from headwater.methods.agent_policy.rollouts import Explorer, Run
from headwater.methods.agent_policy.settings import AgentPolicySettings
from headwater.records.episodes import Episode, Turn


@dataclass(frozen=True)
class Preference:
    """The expert's steps from `start` up to `end`, over a rival's from the same point."""

    expert: Episode
    start: int
    end: int
    rival: tuple[Turn, ...]
    gap: float  # in reward
    logged: Episode | None = None  # the rival's row, unless the policy played it


def from_rollouts(
    explorer: Explorer, experts: Sequence[Episode], whole: bool, settings: AgentPolicySettings
) -> list[Preference]:
    """Against a worse rollout from the start or, without `whole`, from each later step."""
    runs = [
        Run(expert, expert.turns[:at])
        for expert in experts
        for at in ([0] if whole else range(1, len(expert.turns)))
    ]
    explorer.play(runs, settings.temperature, f"Exploring {'episodes' if whole else 'steps'}")
    return [
        Preference(run.episode, len(run.prefix), len(run.episode.turns), tuple(run.turns), gap)
        for run in runs
        if run.reward is not None and (gap := _earned(run.episode, settings) - run.reward) > 0
    ]


def from_groups(
    explorer: Explorer, groups: Sequence[tuple[Episode, int, int]], settings: AgentPolicySettings
) -> list[Preference]:
    """Against a rival group of as many steps, after which the policy does worse."""
    rivals = [Run(expert, expert.turns[:start], end - start) for expert, start, end in groups]
    explorer.play(rivals, settings.temperature, "Exploring groups")
    contests = [
        (rival, Run(expert, expert.turns[:start], None, list(expert.turns[start:end])))
        for rival, (expert, start, end) in zip(rivals, groups, strict=True)
        if [t.action for t in rival.turns] != [t.action for t in expert.turns[start:end]]
    ]
    for _, own in contests:
        if len(own.prefix) + len(own.turns) == len(own.episode.turns):
            own.done, own.reward = True, _earned(own.episode, settings)
    worths = estimate(explorer, [run for both in contests for run in both], settings)
    return [
        Preference(
            own.episode, (at := len(own.prefix)), at + len(own.turns), tuple(rival.turns), gap
        )
        for (rival, own), low, high in zip(contests, worths[::2], worths[1::2], strict=True)
        if low is not None and high is not None and (gap := high - low) > 1e-9
    ]


def estimate(
    explorer: Explorer, runs: Sequence[Run], settings: AgentPolicySettings
) -> list[float | None]:
    """The mean final reward of rollouts from where each run stands."""
    further = [
        [run]
        if run.done
        else [Run(run.episode, (*run.prefix, *run.turns)) for _ in range(settings.rollouts)]
        for run in runs
    ]
    explorer.play([run for own in further for run in own], settings.temperature, "Valuing groups")
    rewards = [[run.reward for run in own if run.reward is not None] for own in further]
    return [fmean(own) if own else None for own in rewards]


def from_logs(
    experts: Sequence[Episode], episodes: Sequence[Episode], settings: AgentPolicySettings
) -> list[Preference]:
    """Each demonstration against a worse logged episode on its task, taking those in turn."""

    def task(episode: Episode) -> str | None:
        return episode.segment if settings.same_task == "segment" else repr(episode.prompt)

    failures, pairs = defaultdict(list), []
    for episode in episodes:
        if not is_expert(episode, settings) and task(episode) is not None:
            failures[task(episode)].append(episode)
    for expert in experts:
        if worse := failures.get(task(expert)):
            worse.append(rival := worse.pop(0))
            gap = _earned(expert, settings) - _earned(rival, settings)
            pairs.append(Preference(expert, 0, len(expert.turns), rival.turns, gap, rival))
    return pairs


def is_expert(episode: Episode, settings: AgentPolicySettings) -> bool:
    return _earned(episode, settings) >= settings.expert_reward


def _earned(episode: Episode, settings: AgentPolicySettings) -> float:
    return settings.expert_reward if episode.reward is None else episode.reward
