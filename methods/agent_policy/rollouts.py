"""Let a policy continue from any point of an episode. Rollouts advance together, in batches."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from headwater.errors import InputError
from headwater.hashing import digest
from headwater.methods.agent_policy.environment import Outcome
from headwater.methods.agent_policy.settings import AgentPolicySettings
from headwater.models.isolation import FailedCallError
from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.rendering import UnusableError
from headwater.models.policy.sampling import Request, Sampling
from headwater.progress import log
from headwater.records.episodes import Episode, Turn, as_messages

EnvStep = Callable[[str, Sequence[str]], Outcome]  # an environment's `step`; may raise FaultError

_MIN_FAULTS_TO_STOP = 3


@dataclass
class Rollout:
    """An attempt at an episode's task, which adds `turns` after a fixed `prefix`."""

    episode: Episode
    prefix: tuple[Turn, ...]
    max_turns: int | None = None  # after the prefix
    turns: list[Turn] = field(default_factory=list)
    reward: float | None = 0.0  # None after a fault
    done: bool = False

    @property
    def history(self) -> tuple[Turn, ...]:
        return (*self.prefix, *self.turns)


class Explorer:
    """Plays a policy in an environment, and counts the environment's calls and faults."""

    def __init__(
        self, policy: CausalModel, env_step: EnvStep, settings: AgentPolicySettings, seed: int
    ) -> None:
        self._policy, self._env_step, self.settings, self._seed = policy, env_step, settings, seed
        self._renderer = policy.renderer(settings.max_length)
        self.calls = self.faults = 0

    def play(self, rollouts: Sequence[Rollout], temperature: float, label: str) -> None:
        """Play rollouts in place. One that runs out of steps or tokens keeps its last reward."""
        seeds, repeats = {}, Counter[str]()
        for rollout in rollouts:  # seeded by content, and by its number among identical ones
            content = [rollout.episode.prompt, rollout.prefix, rollout.max_turns]
            key = digest([self._seed, label, *content])
            repeats[key] += 1
            seeds[id(rollout)] = int(digest([key, repeats[key]])[:15], 16) if temperature else 0
        sampling = Sampling(self.settings.max_new_tokens, temperature)
        while active := [(r, prompt) for r in rollouts if (prompt := self._next_prompt(r))]:
            requests = [Request(prompt, seeds[id(rollout)]) for rollout, prompt in active]
            samples = self._policy.sample(requests, sampling, label)
            for (rollout, _), sample in zip(active, samples, strict=True):
                self._act(rollout, sample.text)

    def _next_prompt(self, rollout: Rollout) -> tuple[int, ...] | None:
        episode, max_new_tokens = rollout.episode, self.settings.max_new_tokens
        rollout.done |= len(rollout.history) >= max(self.settings.max_steps, len(episode.turns))
        if rollout.done or len(rollout.turns) == rollout.max_turns:
            return None
        try:
            messages = episode.prompt + as_messages(rollout.history)
            return self._renderer.prompt(messages, max_new_tokens, episode.origin.tools, cut=False)
        except UnusableError:
            rollout.done = True
            return None

    def _act(self, rollout: Rollout, action: str) -> None:
        self.calls += 1
        episode, actions = rollout.episode, [*(turn.action for turn in rollout.history), action]
        try:
            observation, rollout.reward, rollout.done = self._env_step(episode.task, actions)
            rollout.turns.append(Turn(action, observation))
        except FailedCallError as fault:
            rollout.reward, rollout.done = None, True
            self.faults += 1
            cause = f"On the task of the row {episode.origin.id}, agent_policy.environment {fault}."
            if self.faults >= _MIN_FAULTS_TO_STOP and 2 * self.faults > self.calls:
                raise InputError(
                    f"{cause} Over half of its steps failed. HEADWATER_DEBUG=1 shows tracebacks."
                ) from None
            if self.faults == 1:
                log.warning(f"{cause} Such rollouts are left out, and counted.")
