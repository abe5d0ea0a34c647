"""Play a policy in an environment that may fail, to fill the replay buffer or to be scored."""

from collections.abc import Callable

import numpy as np
import torch

from headwater.errors import InputError
from headwater.hashing import digest
from headwater.methods.control_policy.environment import Environment, Vector
from headwater.methods.control_policy.networks import Actor
from headwater.methods.control_policy.replay import Replay
from headwater.models.isolation import FailedCallError
from headwater.progress import Progress, log
from headwater.stats.intervals import Floats

Policy = Callable[[Vector], Vector]  # from an observation to an action

EPISODES, FAULTS, EPISODE_START = range(3)  # indices of `Player.counts`
_MAX_FAULTS_IN_A_ROW = 3


class Player:
    """Plays into the replay buffer. A fault ends an episode like a time limit: its steps stay."""

    def __init__(self, env: Environment, replay: Replay, seed: int) -> None:
        self._env, self._replay, self._seed = env, replay, seed
        self.counts = torch.tensor([0, 0, int(replay.size)])  # a tensor, to be checkpointed
        self.finished: list[tuple[int, float]] = []  # each episode's last step and return
        self._observation: Vector | None = None
        self._faults_in_a_row = 0

    def play(self, policy: Policy, steps: int) -> None:
        replay, goal = self._replay, int(self._replay.size) + steps
        while replay.size < goal:
            try:
                before = self._start_episode() if self._observation is None else self._observation
                action = policy(before)
                self._observation, reward, terminal, truncated = self._env.call("step", action)
            except FailedCallError as fault:
                self._record_fault(fault)
                self._end_episode()
                continue
            replay.add(before, action, reward, self._observation, terminal, truncated)
            if terminal or truncated:
                total = replay.rewards[self.counts[EPISODE_START] :].sum()
                self.finished.append((int(replay.size), float(total)))
                self._faults_in_a_row = 0
                self._end_episode()

    def prepare_to_resume(self) -> None:
        """Forget what was played, as a checkpoint is about to replace the counts and the buffer."""
        self._observation, self.finished = None, []

    def _start_episode(self) -> Vector:
        """Reset the environment. On resuming, also repeat the unfinished episode's actions."""
        episodes, _, start = self.counts.tolist()
        observation: Vector = self._env.call("reset", seed_for("training", self._seed, episodes))
        for step in range(start, int(self._replay.size)):
            observation, _, *ended = self._env.call("step", self._replay.actions[step].numpy())
            if any(ended) or not np.array_equal(observation, self._replay.after[step].numpy()):
                self._end_episode()  # the environment does not follow its seed
                return self._start_episode()
        return observation

    def _end_episode(self) -> None:
        if self._replay.size:
            self._replay.last[self._replay.size - 1] = True
        self.counts[EPISODES] += 1
        self.counts[EPISODE_START], self._observation = self._replay.size, None

    def _record_fault(self, fault: FailedCallError) -> None:
        self.counts[FAULTS] += 1
        self._faults_in_a_row += 1
        if self._faults_in_a_row == _MAX_FAULTS_IN_A_ROW:
            raise InputError(
                f"control_policy.environment {fault}, and {_MAX_FAULTS_IN_A_ROW} episodes in a row"
                " failed. Correct it; HEADWATER_DEBUG=1 shows its tracebacks."
            )
        if self.counts[FAULTS] == 1:
            log.warning(f"The environment {fault}. Such an episode is cut short, and counted.")


def evaluate(env: Environment, policy: Policy, episodes: int, seed: int, name: str) -> Floats:
    """Return each episode's return, from starts that training never had. A fault gives NaN."""
    returns, progress = np.zeros(episodes), Progress(f"Playing with the {name}", episodes)
    for episode in range(episodes):
        try:
            observation, ended = env.call("reset", seed_for("test", seed, episode)), [False]
            while not any(ended):
                observation, reward, *ended = env.call("step", policy(observation))
                returns[episode] += reward
        except FailedCallError:
            returns[episode] = np.nan
        progress.advance()
    return returns


def actor_policy(actor: Actor, rng: torch.Generator | None = None) -> Policy:
    @torch.no_grad()
    def act(observation: Vector) -> Vector:
        state = actor.standardize(torch.tensor(observation, device=actor.centre.device))
        return np.asarray(actor(state, rng)[0].cpu())

    return act


def random_policy(actions: int, seed: int) -> Policy:
    rng = np.random.default_rng(seed)
    return lambda _: rng.uniform(-1, 1, actions).astype(np.float32)


def seed_for(*key: object) -> int:
    return int(digest(key)[:8], 16)
