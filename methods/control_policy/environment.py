"""Adapt a Gymnasium environment to flat observations, and to actions from -1 to 1."""

from typing import Any, NamedTuple, Protocol

import gymnasium
import numpy as np
from gymnasium.spaces import Box, flatdim, flatten
from numpy.typing import NDArray

from headwater.errors import InputError
from headwater.models.isolation import FailedCallError
from headwater.settings.user_code import UserCode

Vector = NDArray[np.float32]


class Spaces(NamedTuple):
    observations: int  # the length of a flat observation
    low: Vector  # the bounds of an action
    high: Vector
    max_steps: int  # in an episode


class Environment(Protocol):
    def call(self, method: str, *arguments: Any) -> Any:
        """Call a method of a `GymAdapter`, which may be in another process."""


class GymAdapter:
    def __init__(self, source: str | UserCode, max_steps: int) -> None:
        try:
            self._env = gymnasium.make(source) if isinstance(source, str) else source.load()()
        except (gymnasium.error.Error, ImportError) as error:  # it has seen no data to quote
            raise InputError(f"control_policy.environment cannot be made. {error}") from None
        actions = self._env.action_space
        if not (isinstance(actions, Box) and actions.dtype.kind == "f"):
            raise InputError(
                f"control_policy needs continuous actions, and this environment's are"
                f" {type(actions).__name__}. Choose one whose action space is a Box of floats."
            )
        if not (actions.is_bounded() and (actions.low < actions.high).all()):
            raise InputError("control_policy needs a finite range for each action. Bound the Box.")
        low, high = (bound.astype(np.float32).ravel() for bound in (actions.low, actions.high))
        max_steps = (self._env.spec and self._env.spec.max_episode_steps) or max_steps
        self._spaces = Spaces(flatdim(self._env.observation_space), low, high, max_steps)

    def spaces(self) -> Spaces:
        return self._spaces

    def reset(self, seed: int) -> Vector:
        self._steps = 0
        return self._flatten(self._env.reset(seed=seed)[0])

    def step(self, action: Vector) -> tuple[Vector, float, bool, bool]:
        """Return the observation, the reward, whether it terminated, and whether time ran out."""
        low, high, space = self._spaces.low, self._spaces.high, self._env.action_space
        scaled = np.clip(low + (action + 1) * (high - low) / 2, low, high).astype(space.dtype)
        observation, reward, terminated, truncated, _ = self._env.step(scaled.reshape(space.shape))
        self._steps += 1
        if not np.isfinite(float(reward)):
            raise FailedCallError("gave a reward that is not finite")
        truncated = truncated or self._steps >= self._spaces.max_steps
        return self._flatten(observation), float(reward), bool(terminated), bool(truncated)

    def _flatten(self, observation: Any) -> Vector:
        flat = np.asarray(flatten(self._env.observation_space, observation), np.float32)
        if flat.shape != (self._spaces.observations,) or not np.isfinite(flat).all():
            raise FailedCallError(
                "gave an observation that is not finite, or does not fit its space"
            )
        return flat
