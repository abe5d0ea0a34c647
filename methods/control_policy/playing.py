"""Act in an environment that may fail, and keep what happens."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch

from headwater.errors import InputError
from headwater.hashing import digest
from headwater.methods.control_policy.replay import Replay
from headwater.methods.control_policy.simulator import Vector
from headwater.models.isolation import FaultError
from headwater.progress import Progress, log
from headwater.stats.intervals import Floats

Act = Callable[[Vector], Vector]

_PATIENCE = 3  # episodes in a row that end in a fault


class Simulation(Protocol):
    def call(self, method: str, *arguments: Any) -> Any:
        """One of `Simulator`'s methods."""


class Player:
    """A fault ends an episode as a time limit does. The steps before it are kept."""

    def __init__(self, simulation: Simulation, replay: Replay, seed: int) -> None:
        self._simulation, self._replay, self._seed = simulation, replay, seed
        self.counts = torch.zeros(3, dtype=torch.long)  # episodes, faults, and this one's start
        self.counts[2] = replay.size
        self.finished: list[tuple[int, float]] = []  # each one's last step and return
        self._seen: Vector | None = None
        self._failing = 0

    def play(self, act: Act, steps: int) -> None:
        replay, goal = self._replay, int(self._replay.size) + steps
        while replay.size < goal:
            try:
                before = self._seen if self._seen is not None else self._begin()
                action = act(before)
                self._seen, reward, terminal, truncated = self._simulation.call("step", action)
            except FaultError as fault:
                self._note(fault)
                self._end()
                continue
            replay.add(before, action, reward, self._seen, terminal, truncated)
            if terminal or truncated:
                self.finished.append(
                    (int(replay.size), float(replay.rewards[self.counts[2] :].sum()))
                )
                self._failing = 0
                self._end()

    def forget_the_moment(self) -> None:
        """For when the counts and the replay are about to be restored."""
        self._seen = None

    def _begin(self) -> Vector:
        """After a kill, the unfinished episode is played again up to where it stood."""
        episodes, _, start = self.counts.tolist()
        seen: Vector = self._simulation.call("reset", seed_for("training", self._seed, episodes))
        for at in range(start, int(self._replay.size)):
            seen, _, *ended = self._simulation.call("step", self._replay.actions[at].numpy())
            if any(ended) or not np.array_equal(seen, self._replay.after[at].numpy()):
                self._end()  # it does not repeat itself
                return self._begin()
        return seen

    def _end(self) -> None:
        if self._replay.size:
            self._replay.last[self._replay.size - 1] = True
        self.counts[0] += 1
        self.counts[2], self._seen = self._replay.size, None

    def _note(self, fault: FaultError) -> None:
        self.counts[1] += 1
        self._failing += 1
        if self._failing == _PATIENCE:
            raise InputError(
                f"control_policy.environment {fault}, and {_PATIENCE} episodes in a row failed."
                " Correct it; HEADWATER_DEBUG=1 shows its tracebacks."
            )
        if self.counts[1] == 1:
            log.warning(f"The environment {fault}. Such an episode is cut short, and counted.")


def returns_of(simulation: Simulation, act: Act, episodes: int, seed: int, who: str) -> Floats:
    """From starts that training never had. An episode with a fault gives NaN."""
    found, progress = np.zeros(episodes), Progress(f"Playing with {who}", episodes)
    for episode in range(episodes):
        try:
            seen, ended = simulation.call("reset", seed_for("test", seed, episode)), [False]
            while not any(ended):
                seen, reward, *ended = simulation.call("step", act(seen))
                found[episode] += reward
        except FaultError:
            found[episode] = np.nan
        progress.advance()
    return found


def at_random(actions: int, seed: int) -> Act:
    random = np.random.default_rng(seed)
    return lambda _: random.uniform(-1, 1, actions).astype(np.float32)


def seed_for(*what: object) -> int:
    return int(digest(what)[:8], 16)
