"""The asset `agent_policy`: train a language agent, score it for the gate, and package it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headwater.assets.base.auxiliary import AuxiliaryModel, HeldOutScores, TrainingResult
from headwater.assets.base.model import pretrained
from headwater.assets.data.minimizing import detection_parameters
from headwater.assets.inputs.checkpoints import (
    parent_of,
    policy_of,
    refuse_audit_checkpoint,
    reload_policy,
    serving_config,
)
from headwater.assets.inputs.language_models import language_models
from headwater.assets.inputs.references import identity_of
from headwater.assets.training.reply_minimizer import ReplyMinimizer
from headwater.assets.training.results import TrainedShard, curves
from headwater.assets.training.splits import episodes_of
from headwater.checks.models import SOUND
from headwater.ledger.entries import Build, CheckResult, ModelSpec
from headwater.methods.agent_policy.environment import CheckedEnvironment
from headwater.methods.agent_policy.settings import AgentPolicySettings
from headwater.models.hub import locate
from headwater.models.isolation import Isolated
from headwater.settings.user_code import UserCode
from headwater.steps.contract import Attempt, Context
from headwater.steps.influence import influence, influence_of, opening_key

if TYPE_CHECKING:
    from headwater.methods.agent_policy.rollouts import EnvStep
    from headwater.models.weights import Tensors

_MODEL, _SEGMENTER = "agent_policy.model", "agent_policy.segmenter"


class AgentPolicy(AuxiliaryModel[AgentPolicySettings]):
    """A language agent: cloning, then preferences between episodes, steps and groups of steps."""

    name = "agent_policy"
    version = 3
    packaging_version = 2
    libraries = ("peft", "torch", "transformers")
    model_spec = ModelSpec(
        suffix="agent",
        task="text-generation",
        description="A language model that takes actions, tuned on episodes",
    )
    settings_class = AgentPolicySettings
    kinds = frozenset({"huggingface", "pytorch"})
    checks = (*AuxiliaryModel.checks, SOUND)
    headline = (
        "pairs.cloning",
        "pairs.trajectory",
        "pairs.step",
        "pairs.group",
        "environment_steps",
    )

    def __init__(self, settings: AgentPolicySettings) -> None:
        super().__init__(settings, reads_rows=True)
        segmenter = settings.segmenter or settings.model
        self._segmenter = segmenter if settings.segmentation == "model" else None

    def prepare(self, context: Context) -> None:
        refuse_audit_checkpoint(context, self.settings.model, _MODEL)
        identity_of(context, self.settings.model, _MODEL, download=True)
        if code := self._environment_code(context):
            code.identity()
        if self._segmenter:
            language_models(context).prepare(self._segmenter, _SEGMENTER, minimized=True)

    def parameters(self, context: Context) -> dict[str, Any]:
        code, name = self._environment_code(context), self._segmenter
        return super().parameters(context) | {
            "sources": self._sources(context),
            "base_sha256": identity_of(context, self.settings.model, _MODEL),
            "environment_sha256": code and code.identity(),
            "segmenter_identity": name and language_models(context).identity(name, _SEGMENTER),
            "minimize": detection_parameters(context) if self.settings.environment else None,
        }

    def learn(self, context: Context, attempt: Attempt) -> TrainingResult:
        from headwater.methods.agent_policy.trainer import AgentTrainer, trainer_settings
        from headwater.models.loading import choose_device
        from headwater.models.policy.trainer import Trainer
        from headwater.models.tuning import save, tensors_of

        settings, intermediates = self.settings, attempt.intermediates
        base_files = locate(settings.model, _MODEL, context.workspace.folder)
        parent = parent_of(context, base_files)
        trainer = Trainer(
            base_files,
            choose_device(context.settings.device),
            context.workspace.cache,
            trainer_settings(settings),
            context.settings.seed,
            curves(context, attempt, []),
            intermediates.unstored() if settings.weights == "all" else intermediates,
        )
        segmenter = None
        if self._segmenter:
            segmenter = language_models(context).open(self._segmenter, _SEGMENTER, minimized=True)
        with self._environment(context) as step:
            agent = AgentTrainer(trainer, settings, step, ReplyMinimizer(context).texts, segmenter)
            levels = agent.fit(episodes_of(context, self._sources(context), "train"))
        save(trainer.tuned, trainer.tokenizer, base_files, attempt.folder)
        shard = TrainedShard(
            tensors := tensors_of(trainer.tuned),
            influence(context, (example.raw for example in trainer.consumed)),
            len(trainer.consumed),
            trainer.tokens,
            trainer.losses,
            agent.metrics,
            agent.left_out,
            {episode.origin.id: e.change for episode, e in agent.cloned if e.change},
        )
        method = f"cloning, then {', '.join(levels)} preferences" if levels else "cloning"
        base = pretrained(settings.model, base_files)
        return TrainingResult(tensors, method, shard, agent.notes, parent=parent, base=base)

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        faults, steps = (build.metrics.get(f"environment_{key}", 0) for key in ("faults", "steps"))
        message = f"{faults:,.0f} of {steps:,.0f} steps in the environment failed."
        return [*super().check(context, build), SOUND.result(not faults, message)]

    def held_out(self, context: Context, builds: Mapping[str, Build]) -> HeldOutScores | None:
        from headwater.methods.agent_policy.evaluation import expert_likelihoods, task_rewards

        policies = {name: policy_of(context, build) for name, build in builds.items()}
        policies["base"] = policies["candidate"].base()
        seen = {key for b in builds.values() for key in context.table(b, "consumed")["opening"]}
        episodes = episodes_of(context, self._sources(context), "test")
        episodes = [e for e in episodes if opening_key(context, e.origin.opening) not in seen]
        with self._environment(context) as step:
            if step:
                episodes, scores = task_rewards(policies, episodes, self.settings, step)
                meaning = "The final reward on a held-out task, acting greedily."
            else:
                episodes, scores = expert_likelihoods(policies, episodes, self.settings)
                meaning = "The probability per token of a held-out expert's actions."
                meaning += " No task was tried."
        if not episodes:
            return None
        rows = ((row, e.origin.opening) for e in episodes for row in e.origin.voters)
        consumed = influence_of(context, rows, "measured")
        return HeldOutScores(scores, f"{meaning} The baseline is the base model.", consumed)

    def reload(self, context: Context, build: Build) -> Tensors:
        return reload_policy(context, build)

    def package(self, context: Context, build: Build, target: Path) -> None:
        from headwater.models.packaging import package_policy

        package_policy(context.folder(build), serving_config(context, build), target)

    @contextmanager
    def _environment(self, context: Context) -> Iterator[EnvStep | None]:
        """Yield the `step` of the environment, which has its own process, or None without one."""
        from headwater.methods.agent_policy.sql_environment import SqlEnvironment

        make = partial(CheckedEnvironment, self._environment_code(context) or SqlEnvironment)
        with Isolated(make, self.settings.step_seconds, "agent_policy.environment") as isolated:
            yield partial(isolated.call, "step") if self.settings.environment else None

    def _sources(self, context: Context) -> list[str]:
        claimed = {name for method in context.settings.methods.values() for name in method.claims}
        return sorted(self.settings.sources or set(context.settings.sources) - claimed)

    def _environment_code(self, context: Context) -> UserCode | None:
        if (name := self.settings.environment) in (None, "sql"):
            return None
        return UserCode(str(name), "agent_policy.environment", context.workspace.folder)
