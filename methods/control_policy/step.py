"""The asset `control_policy`: train a continuous policy, score it for the gate, and package it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from headwater.assets.base.auxiliary import AuxiliaryModel, HeldOutScores, TrainingResult
from headwater.assets.training.results import TrainedShard, curves
from headwater.assets.training.splits import episodes_of
from headwater.checks.models import SOUND
from headwater.errors import InputError
from headwater.extras import require_extra
from headwater.ledger.entries import Build, CheckResult, ModelSpec
from headwater.methods.control_policy.settings import ControlPolicySettings
from headwater.models.isolation import Isolated
from headwater.settings.user_code import NAME_OF_CODE, UserCode
from headwater.steps.contract import Attempt, Context
from headwater.steps.influence import influence_of

if TYPE_CHECKING:
    from headwater.models.weights import Tensors

_SETTING = "control_policy.environment"
_MEANING = "An episode's return from a new start, without noise. The baseline acts at random."


class ControlPolicy(AuxiliaryModel[ControlPolicySettings]):
    """A policy for continuous actions, by SAC with a transformer critic and N-step targets."""

    name = "control_policy"
    version = 1
    libraries = ("gymnasium", "torch")
    model_spec = ModelSpec(
        suffix="control",
        task="reinforcement-learning",
        description="A policy from observations to continuous actions",
    )
    settings_class = ControlPolicySettings
    kinds = frozenset({"pytorch"})
    checks = (*AuxiliaryModel.checks, SOUND)
    headline = ("episodes", "logged_steps", "first_return", "last_return")

    def __init__(self, settings: ControlPolicySettings) -> None:
        super().__init__(settings, reads_rows=bool(settings.sources))

    def prepare(self, context: Context) -> None:
        require_extra("control", self.name, "gymnasium")
        self.parameters(context)

    def parameters(self, context: Context) -> dict[str, Any]:
        code = self._environment_code(context)
        return super().parameters(context) | {"environment_sha256": code and code.identity()}

    def learn(self, context: Context, attempt: Attempt) -> TrainingResult:
        from headwater.methods.control_policy import logged_episodes, networks, rollouts, tsac
        from headwater.models.loading import choose_device

        settings, device = self.settings, choose_device(context.settings.device)
        episodes = episodes_of(context, settings.sources, "train") if settings.sources else []
        with self._environment(context) as env:
            spaces = env.call("spaces")
            logs = [(e.origin, logged_episodes.transitions_of(e, spaces)) for e in episodes]
            logged = [step for _, steps in logs for step in steps or ()]
            if episodes and not logged:
                raise InputError(
                    f"No episode in control_policy.sources fits the environment, such as the row"
                    f" {episodes[0].origin.id}. Each needs an initial_observation, and steps with"
                    f" an action of {len(spaces.low)} numbers, an observation of"
                    f" {spaces.observations} and a reward."
                )
            agent = tsac.SoftActorCritic(env, settings, context.settings.seed, device, logged)
            with attempt.intermediates.unstored().phase(self.name, 0) as (checkpoint, _):
                agent.learn(curves(context, attempt, []), checkpoint)
        networks.save_actor(agent.actor, attempt.folder)
        tensors, curve = _load_tensors(attempt.folder), agent.learning_curve()
        metrics = {
            "episodes": float(len(curve)),
            "logged_steps": len(logged),
            "environment_steps": settings.steps,
            "environment_faults": int(agent.player.counts[rollouts.FAULTS]),
        }
        if returns := [total for _, total in curve]:
            metrics |= {"first_return": fmean(returns[:5]), "last_return": fmean(returns[-5:])}
        unfit = {origin.id: "does_not_fit_environment" for origin, steps in logs if not steps}
        notes = [f"{len(unfit):,} logged episodes do not fit the environment."] if unfit else []
        rows = ((row, origin.opening) for origin, steps in logs if steps for row in origin.voters)
        consumed, examples = influence_of(context, rows, "trained"), int(agent.replay.size)
        shard = TrainedShard(tensors, consumed, examples, metrics=metrics, left_out=unfit)
        page = {"curve": curve[:: 1 + len(curve) // 400]}
        return TrainingResult(tensors, f"T-SAC on {settings.environment}", shard, notes, page=page)

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        faults = build.metrics["environment_faults"]
        message = f"{faults:,.0f} episodes were cut short by a fault of the environment."
        return [*super().check(context, build), SOUND.result(not faults, message)]

    def held_out(self, context: Context, builds: Mapping[str, Build]) -> HeldOutScores | None:
        import numpy as np

        from headwater.methods.control_policy.networks import load_actor
        from headwater.methods.control_policy.rollouts import actor_policy, evaluate, random_policy

        episodes, seed = self.settings.test_episodes, context.settings.seed
        actors = {name: load_actor(context.folder(build)) for name, build in builds.items()}
        with self._environment(context) as env:
            spaces = env.call("spaces")
            policies = {
                name: actor_policy(actor)
                for name, actor in actors.items()
                if builds[name].fingerprint.parameters["environment"] == self.settings.environment
                and (len(actor.centre), len(actor.low)) == (spaces.observations, len(spaces.low))
            } | {"base": random_policy(len(spaces.low), seed)}
            returns = [evaluate(env, act, episodes, seed, name) for name, act in policies.items()]
        if "candidate" not in policies or np.isnan(returns).all():
            return None
        scores = dict(zip(policies, np.nan_to_num(returns, nan=np.nanmin(returns)), strict=True))
        lead = scores.get("champion", scores["candidate"]).mean() - scores["base"].mean()
        return HeldOutScores(scores, _MEANING, unit=abs(float(lead)))

    def reload(self, context: Context, build: Build) -> Tensors:
        return _load_tensors(context.folder(build))

    def package(self, context: Context, build: Build, target: Path) -> None:
        from headwater.methods.control_policy.packaging import package_actor

        tensors = self.reload(context, build)
        package_actor(context.folder(build), len(tensors["centre"]), len(tensors["low"]), target)

    def _environment(self, context: Context) -> Isolated:
        from headwater.methods.control_policy.environment import GymAdapter

        source = self._environment_code(context) or self.settings.environment
        make = partial(GymAdapter, source, self.settings.max_episode_steps)
        return Isolated(make, self.settings.step_seconds, _SETTING)

    def _environment_code(self, context: Context) -> UserCode | None:
        """Return the user's class, or None for a Gymnasium id, even one like `package:Task-v0`."""
        name, folder = self.settings.environment, context.workspace.folder
        return UserCode(name, _SETTING, folder) if re.match(NAME_OF_CODE, name) else None


def _load_tensors(folder: Path) -> Tensors:
    from headwater.methods.control_policy.networks import load_actor

    return {name: tensor.numpy() for name, tensor in load_actor(folder).state_dict().items()}
