from __future__ import annotations

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headwater.assets.base.auxiliary import AuxiliaryModel, HeldOutScores, TrainingResult
from headwater.assets.training.results import TrainedShard, curves
from headwater.assets.training.splits import episodes_of
from headwater.checks.models import SOUND
from headwater.errors import InputError
from headwater.extras import require_extra
from headwater.ledger.entries import Build, CheckResult, ModelSpec
from headwater.methods.control_policy.settings import ControlPolicySettings
from headwater.settings.user_code import NAME_OF_CODE, UserCode
from headwater.steps.contract import Attempt, Context
from headwater.steps.influence import influence_of

if TYPE_CHECKING:
    from headwater.models.isolation import Isolated
    from headwater.models.weights import Tensors

_SETTING = "control_policy.environment"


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

    def __init__(self, table: ControlPolicySettings) -> None:
        super().__init__(table, reads_rows=bool(table.sources))

    def prepare(self, context: Context) -> None:
        require_extra("control", self.name, "gymnasium")
        self.parameters(context)

    def parameters(self, context: Context) -> dict[str, Any]:
        source = self._source(context)
        identity = source.identity() if isinstance(source, UserCode) else None
        return super().parameters(context) | {"environment_sha256": identity}

    def learn(self, context: Context, attempt: Attempt) -> TrainingResult:
        from statistics import fmean

        from headwater.methods.control_policy.learner import SoftActorCritic, save_actor
        from headwater.methods.control_policy.logs import steps_of
        from headwater.models.loading import choose_device

        table, settings = self.settings, context.settings
        episodes = episodes_of(context, table.sources, "train") if table.sources else []
        with self._simulation(context) as simulation:
            spaces = simulation.call("spaces")
            logs = [(own.origin, steps_of(own, spaces)) for own in episodes]
            logged = [step for _, steps in logs for step in steps or ()]
            if episodes and not logged:
                raise InputError(
                    f"No episode in control_policy.sources fits the environment, such as the row"
                    f" {episodes[0].origin.id}. Each needs an initial_observation, and steps with"
                    f" an action of {len(spaces.low)} numbers, an observation of"
                    f" {spaces.observations} and a reward."
                )
            learner = SoftActorCritic(
                simulation, table, settings.seed, choose_device(settings.device), logged
            )
            with attempt.intermediates.unstored().phase(self.name, 0) as (file, _):
                learner.learn(curves(context, attempt, []), file)
        save_actor(learner.actor, attempt.folder)
        curve, left_out = (
            learner.curve(),
            {own.id: "does_not_fit_environment" for own, steps in logs if not steps},
        )
        metrics = {
            "episodes": float(len(curve)),
            "logged_steps": len(logged),
            "environment_steps": table.steps,
        }
        metrics["environment_faults"] = int(learner.player.counts[1])
        for end, own in {"first": curve[:5], "last": curve[-5:]}.items() if curve else ():
            metrics[f"{end}_return"] = fmean(earned for _, earned in own)
        rows = ((row, own.opening) for own, steps in logs if steps for row in own.voters)
        tensors = _tensors(attempt.folder)
        shard = TrainedShard(
            tensors,
            influence_of(context, rows, "trained"),
            int(learner.replay.size),
            metrics=metrics,
            left_out=left_out,
        )
        notes = [f"{len(left_out):,} logged episodes do not fit the environment."] * bool(left_out)
        page = {"curve": curve[:: 1 + len(curve) // 400]}
        return TrainingResult(tensors, f"T-SAC on {table.environment}", shard, notes, page=page)

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        faults = build.metrics["environment_faults"]
        found = f"{faults:,.0f} episodes were cut short by a fault of the environment."
        return [*super().check(context, build), SOUND.result(not faults, found)]

    def held_out(self, context: Context, contenders: Mapping[str, Build]) -> HeldOutScores | None:
        import numpy as np

        from headwater.methods.control_policy.learner import acting, load_actor
        from headwater.methods.control_policy.playing import at_random, returns_of

        table, seed = self.settings, context.settings.seed
        actors = {name: load_actor(context.folder(build)) for name, build in contenders.items()}
        with self._simulation(context) as simulation:
            spaces = simulation.call("spaces")
            acts = {
                name: acting(actor)
                for name, actor in actors.items()
                if contenders[name].fingerprint.parameters["environment"] == table.environment
                and (len(actor.centre), len(actor.low)) == (spaces.observations, len(spaces.low))
            } | {"base": at_random(len(spaces.low), seed)}
            found = np.stack(
                [
                    returns_of(simulation, act, table.test_episodes, seed, f"the {name}")
                    for name, act in acts.items()
                ]
            )
        if "candidate" not in acts or np.isnan(found).all():
            return None
        scores = dict(zip(acts, np.nan_to_num(found, nan=np.nanmin(found)), strict=True))
        meaning = (
            "An episode's return from a new start, without noise. The baseline acts at random."
        )
        lead = abs(
            float(scores.get("champion", scores["candidate"]).mean() - scores["base"].mean())
        )
        return HeldOutScores(scores, meaning, unit=lead)

    def reload(self, context: Context, build: Build) -> Tensors:
        return _tensors(context.folder(build))

    def package(self, context: Context, build: Build, target: Path) -> None:
        from headwater.methods.control_policy.packaging import package_actor

        tensors = self.reload(context, build)
        package_actor(context.folder(build), len(tensors["centre"]), len(tensors["low"]), target)

    def _simulation(self, context: Context) -> Isolated:
        from headwater.methods.control_policy.simulator import Simulator
        from headwater.models.isolation import Isolated

        make = partial(Simulator, self._source(context), self.settings.max_episode_steps)
        return Isolated(make, self.settings.step_seconds, _SETTING)

    def _source(self, context: Context) -> str | UserCode:
        """Gymnasium's own ids may also have a colon, as in `package:Task-v0`."""
        name = self.settings.environment
        is_code = re.match(NAME_OF_CODE, name)
        return UserCode(name, _SETTING, context.workspace.folder) if is_code else name


def _tensors(folder: Path) -> Tensors:
    from headwater.methods.control_policy.learner import load_actor

    return {name: own.numpy() for name, own in load_actor(folder).state_dict().items()}
