"""A Gymnasium environment, with flat observations and with actions from -1 to 1."""

from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from headwater.errors import InputError
from headwater.models.isolation import FaultError
from headwater.settings.user_code import UserCode

Vector = NDArray[np.float32]


@dataclass(frozen=True)
class Spaces:
    observations: int
    low: Vector  # of the actions
    high: Vector
    limit: int  # of steps in an episode


class Simulator:
    def __init__(self, source: str | UserCode, limit: int) -> None:
        try:
            self._env = gymnasium.make(source) if isinstance(source, str) else source.load()()
        except (gymnasium.error.Error, ImportError) as error:  # it has seen no data to quote
            raise InputError(f"control_policy.environment cannot be made. {error}") from None
        actions = self._env.action_space
        if not (isinstance(actions, gymnasium.spaces.Box) and actions.dtype.kind == "f"):
            raise InputError(
                f"control_policy needs continuous actions, and this environment's are"
                f" {type(actions).__name__}. Choose one whose action space is a Box of floats."
            )
        if not (actions.is_bounded() and (actions.low < actions.high).all()):
            raise InputError(
                "control_policy needs a finite range for each action. Give the Box one."
            )
        self._spaces = Spaces(
            gymnasium.spaces.flatdim(self._env.observation_space),
            actions.low.astype(np.float32).ravel(),
            actions.high.astype(np.float32).ravel(),
            (self._env.spec and self._env.spec.max_episode_steps) or limit,
        )

    def spaces(self) -> Spaces:
        return self._spaces

    def reset(self, seed: int) -> Vector:
        self._steps = 0
        return self._flat(self._env.reset(seed=seed)[0])

    def step(self, action: Vector) -> tuple[Vector, float, bool, bool]:
        """The observation, the reward, and whether it terminated or ran out of time."""
        low, high, space = self._spaces.low, self._spaces.high, self._env.action_space
        scaled = np.clip(low + (action + 1) * (high - low) / 2, low, high)
        observation, reward, terminated, truncated, _ = self._env.step(
            scaled.astype(space.dtype).reshape(space.shape)
        )
        self._steps += 1
        if not np.isfinite(float(reward)):
            raise FaultError("gave a reward that is not finite")
        truncated = truncated or self._steps >= self._spaces.limit
        return self._flat(observation), float(reward), bool(terminated), bool(truncated)

    def _flat(self, observation: Any) -> Vector:
        flat = np.asarray(
            gymnasium.spaces.flatten(self._env.observation_space, observation), np.float32
        )
        if flat.shape != (self._spaces.observations,) or not np.isfinite(flat).all():
            raise FaultError("gave an observation that is not finite, or does not fit its space")
        return flat
