"""A task with a sparse reward. Set control_policy.environment = "point_mass.py:PointMass"."""

import gymnasium
import numpy as np


class PointMass(gymnasium.Env):
    """Push a mass along a line for 30 steps. Only the last pays: up to 1, for ending at 0."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,))  # position, speed and time
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.speed, self.steps = self.np_random.uniform(-1, 1), 0.0, 0
        return self.observe(), {}

    def step(self, action):
        self.speed = 0.8 * self.speed + 0.03 * float(action[0])
        self.position, self.steps = self.position + self.speed, self.steps + 1
        done = self.steps == 30
        return self.observe(), done * float(np.exp(-((self.position / 0.2) ** 2))), done, False, {}

    def observe(self):
        return np.array([self.position, self.speed, self.steps / 30], np.float32)
