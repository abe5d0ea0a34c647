"""T-SAC beside Stable-Baselines3's SAC, at equal steps in the environment.

    python benchmarks/control.py

Pendulum has a reward at every step, and the example's point mass only at its thirtieth. Each run is
scored on the same 30 starts, acting without noise. Stable-Baselines3 has its tuned settings for
Pendulum: a learning rate of 1e-3, and otherwise its defaults, which make one update a step.
"""

import time
from pathlib import Path

import gymnasium
import torch
from trials import grid, show

from headwater.methods.control_policy.environment import GymAdapter
from headwater.methods.control_policy.rollouts import actor_policy, evaluate, random_policy
from headwater.methods.control_policy.settings import ControlPolicySettings
from headwater.methods.control_policy.tsac import SoftActorCritic
from headwater.settings.user_code import UserCode

EXAMPLE = Path(__file__).parent.parent / "examples" / "control_policy"
TASKS = {"Pendulum": "Pendulum-v1", "point mass": UserCode("point_mass.py:PointMass", "", EXAMPLE)}
STEPS = 5000
ARMS = {
    "random": None,
    "T-SAC, hard": {},
    "T-SAC, Polyak": {"target": "polyak"},
    "T-SAC, a window of 1": {"window": 1},
    "Stable-Baselines3": None,
}


class InProcess(GymAdapter):
    """The adapter, called without a process of its own."""

    def call(self, method, *arguments):
        return getattr(self, method)(*arguments)


def train_sb3(source, seed):
    from stable_baselines3 import SAC

    env = gymnasium.make(source) if isinstance(source, str) else source.load()()
    model = SAC("MlpPolicy", env, 1e-3, seed=seed, device="cpu").learn(STEPS)
    return lambda state: model.policy.scale_action(model.predict(state, deterministic=True)[0])


def trial(arm, seed):
    (task, name), started = arm, time.process_time()
    env, policy = InProcess(TASKS[task], 1000), random_policy(1, seed)
    if name == "Stable-Baselines3":
        policy = train_sb3(TASKS[task], seed)
    elif name != "random":
        settings = ControlPolicySettings(environment="", steps=STEPS, **ARMS[name])
        agent = SoftActorCritic(env, settings, seed, torch.device("cpu"))
        agent.learn(lambda *_: None)
        policy = actor_policy(agent.actor)
    seconds = time.process_time() - started
    return {"return": evaluate(env, policy, 30, 0, name).mean(), "seconds": seconds}


if __name__ == "__main__":
    show(
        grid(trial, [(task, name) for task in TASKS for name in ARMS], range(3)),
        ["return", "seconds"],
        2,
    )
