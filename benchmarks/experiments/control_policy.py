"""T-SAC beside Stable-Baselines3's SAC, on a task whose one reward is 150 steps away.

The example's point mass is stretched to that length. The score is the mean return of the episodes
that a run plays while it learns, which is the area under its learning curve. SAC has a learning
rate of 1e-3, and T-SAC's width and first entropy bonus. Its target follows at the usual rate, or as
fast as T-SAC's values are renewed. The positive control is T-SAC with a reward at every step.
"""

from types import SimpleNamespace

import gymnasium
import numpy as np
import torch
from trials import Outcome, estimate, grid, interval

from headwater.methods.control_policy.environment import GymAdapter
from headwater.methods.control_policy.settings import ControlPolicySettings
from headwater.methods.control_policy.tsac import SoftActorCritic

LENGTH, STEPS, DISCOUNT, SEEDS = 150, 4500, 0.995, range(30, 38)
TARGET_RATES = {"SAC": 0.005, "SAC, with a fast target": 0.05}
WINDOWS = {"T-SAC, a window of 1": 1, "T-SAC": 8, "T-SAC, rewarded at every step": 8}


class PointMass(gymnasium.Env):
    """Push a mass along a line, to end at 0. `returns` has what each episode's last step paid."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,))  # position, speed and time
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, is_dense):
        self.is_dense, self.returns = is_dense, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.speed, self.steps = self.np_random.uniform(-1, 1), 0.0, 0
        return self.observe(), {}

    def step(self, action):
        self.speed = 0.8 * self.speed + 0.9 / LENGTH * float(action[0])
        self.position, self.steps = self.position + self.speed, self.steps + 1
        nearness, done = float(np.exp(-((self.position / 0.2) ** 2))), self.steps == LENGTH
        self.returns += [nearness] * done
        return self.observe(), nearness * (self.is_dense or done), done, False, {}

    def observe(self):
        return np.array([self.position, self.speed, self.steps / LENGTH], np.float32)


class InProcess(GymAdapter):
    """The adapter, for an environment that exists already, without a process of its own."""

    def __init__(self, env):
        super().__init__(SimpleNamespace(load=lambda: lambda: env), LENGTH)

    def call(self, method, *arguments):
        return getattr(self, method)(*arguments)


def trial(arm, seed):
    env = PointMass(is_dense="every step" in arm)
    settings = ControlPolicySettings(
        environment="", steps=STEPS, discount=DISCOUNT, window=WINDOWS.get(arm, 1)
    )
    if arm in TARGET_RATES:
        from stable_baselines3 import SAC

        shared = {"gamma": DISCOUNT, "learning_starts": settings.warm_up, "ent_coef": "auto_0.02"}
        design = {"policy_kwargs": {"net_arch": [2 * settings.width] * 2}, "device": "cpu"}
        SAC("MlpPolicy", env, 1e-3, tau=TARGET_RATES[arm], seed=seed, **shared, **design).learn(
            STEPS
        )
    else:
        SoftActorCritic(InProcess(env), settings, seed, torch.device("cpu")).learn(lambda *_: None)
    return env.returns


def run(_):
    curves = grid(trial, [*TARGET_RATES, *WINDOWS], SEEDS)
    areas = {arm: np.mean(returns, 1) for arm, returns in curves.items()}
    print("| | Mean return | In the last ten episodes | Less T-SAC's mean |")
    for arm, returns in curves.items():
        columns = areas[arm], np.array(returns)[:, -10:].mean(1), areas[arm] - areas["T-SAC"]
        print(f"| {arm} |", " | ".join(interval(values, 2) for values in columns), "|")
    stricter = estimate(areas["T-SAC"] - areas["SAC, with a fast target"])
    return Outcome.paired(areas, "T-SAC", "SAC", "T-SAC, rewarded at every step", stricter=stricter)
