"""The protocol of an environment for a language agent."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from headwater.errors import InputError
from headwater.models.isolation import FaultError
from headwater.settings.user_code import UserCode

MAX_OBSERVATION = 4000  # characters


class Outcome(NamedTuple):
    observation: str
    reward: float  # what the episode is worth if it ends here
    done: bool


class Environment(Protocol):
    def step(self, task: str, actions: Sequence[str]) -> tuple[str, float, bool]:
        """The outcome of the last action. As it is given them all, any prefix can be resumed."""


class Checked:
    """Holds an environment to the protocol."""

    def __init__(self, make: UserCode | Callable[[], Any]) -> None:
        self._environment: Environment = (make.load() if isinstance(make, UserCode) else make)()
        if not callable(getattr(self._environment, "step", None)):
            raise InputError("agent_policy.environment has no method step(task, actions). Add it.")

    def step(self, task: str, actions: Sequence[str]) -> Outcome:
        found = self._environment.step(task, list(actions))
        try:
            observation, reward, done = found
            if math.isfinite(reward):
                return Outcome(str(observation)[:MAX_OBSERVATION], float(reward), bool(done))
        except (TypeError, ValueError):
            pass
        raise FaultError("did not return an observation, a finite reward and whether it is done")
