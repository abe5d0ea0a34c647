"""Hold a language agent's environment to its contract, which README.md describes."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from headwater.errors import InputError
from headwater.models.isolation import FailedCallError
from headwater.settings.user_code import UserCode

Outcome = tuple[str, float, bool]  # the observation, the reward if it ends here, and if it does

_MAX_OBSERVATION_CHARS = 4000


class CheckedEnvironment:
    """Wraps an environment, and turns a malformed result into a FaultError."""

    def __init__(self, make: UserCode | Callable[[], Any]) -> None:
        self._environment = (make.load() if isinstance(make, UserCode) else make)()
        if not callable(getattr(self._environment, "step", None)):
            raise InputError("agent_policy.environment has no method step(task, actions). Add it.")

    def step(self, task: str, actions: Sequence[str]) -> Outcome:
        """Return the last action's outcome. All the actions are passed, to resume from anywhere."""
        outcome = self._environment.step(task, list(actions))
        with suppress(TypeError, ValueError):
            observation, reward, done = outcome
            if math.isfinite(reward):
                return str(observation)[:_MAX_OBSERVATION_CHARS], float(reward), bool(done)
        raise FailedCallError(
            "did not return an observation, a finite reward and whether it is done"
        )
