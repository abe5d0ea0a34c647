from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headwater.assets.data.minimizing import detection_parameters, language_models
from headwater.assets.steps.learning import Shard, curves, origin_of
from headwater.assets.steps.policy import parent_of, refuse_audit_checkpoint, reload_policy
from headwater.assets.steps.specialist import HeldOut, Result, Specialist
from headwater.assets.studies.contenders import identity_of
from headwater.assets.training.teaching import (
    ReplyMinimizer,
    influence,
    influence_of,
    opening_key,
    policy_of,
)
from headwater.ledger.entries import Build, Verdict
from headwater.models.hub import locate
from headwater.settings.episodes import AgentPolicy
from headwater.steps.contract import Attempt, Check, Context
from headwater.user_code import UserCode

if TYPE_CHECKING:
    from headwater.episodes import Episode
    from headwater.models.agent.rollouts import Act
    from headwater.models.weights import Tensors

SOUND = Check("environment", "The environment never raised, hung or crashed.", blocking=False)
_MODEL, _SEGMENTER = "agent_policy.model", "agent_policy.segmenter"


class TrainAgent(Specialist[AgentPolicy]):
    """A language agent: cloning, then preferences between episodes, steps and groups of steps."""

    name = "agent_policy"
    kinds = frozenset({"huggingface", "pytorch"})
    checks = (*Specialist.checks, SOUND)
    headline = (
        "pairs.cloning",
        "pairs.trajectory",
        "pairs.step",
        "pairs.group",
        "environment_steps",
    )

    def __init__(self, table: AgentPolicy) -> None:
        super().__init__(table, reads_rows=True)

    def prepare(self, context: Context) -> None:
        refuse_audit_checkpoint(context, self.table.model, _MODEL)
        identity_of(context, self.table.model, _MODEL, download=True)
        if code := self._code(context):
            code.identity()
        if segmenter := self._segmenter():
            language_models(context).prepare(segmenter, _SEGMENTER, minimized=True)

    def parameters(self, context: Context) -> dict[str, Any]:
        code, segmenter = self._code(context), self._segmenter()
        return super().parameters(context) | {
            "sources": self._sources(context),
            "base_sha256": identity_of(context, self.table.model, _MODEL),
            "environment_sha256": code and code.identity(),
            "segmenter_identity": segmenter
            and language_models(context).identity(segmenter, _SEGMENTER),
            "minimize": detection_parameters(context) if self.table.environment else None,
        }

    def learn(self, context: Context, attempt: Attempt) -> Result:
        from headwater.models.agent.learner import Apprenticeship, learn, trainer_settings
        from headwater.models.loading import choose_device
        from headwater.models.policy.trainer import Trainer
        from headwater.models.tuning import save, tensors_of

        table, settings, name = self.table, context.settings, self._segmenter()
        base = locate(table.model, _MODEL, context.workspace.folder)
        parent = parent_of(context, base)
        trainer = Trainer(
            base,
            choose_device(settings.device),
            context.workspace.cache,
            trainer_settings(table),
            settings.seed,
            curves(context, attempt, []),
            attempt.parts.unstored() if table.weights == "all" else attempt.parts,
        )
        segmenter = (
            language_models(context).open(name, _SEGMENTER, minimized=True) if name else None
        )
        with self._environment(context) as act:
            own = Apprenticeship(trainer, table, act, ReplyMinimizer(context).texts, segmenter)
            levels = learn(own, self._episodes(context, "train"))
        save(trainer.tuned, trainer.tokenizer, base, attempt.folder)
        shard = Shard(
            tensors := tensors_of(trainer.tuned),
            influence(context, (example.lesson for example in trainer.consumed)),
            len(trainer.consumed),
            trainer.tokens,
            trainer.losses,
            own.metrics,
            own.left_out,
            [episode.origin.id for episode, example in own.cloned if example.truncated],
        )
        details = {
            "base": table.model,
            "revision": base.revision,
            "base_weights": base.count_weights(),
        }
        method = "cloning" + f", then {', '.join(levels[1:])} preferences" * (len(levels) > 1)
        return Result(tensors, method, shard, own.notes, details, parent=parent)

    def check(self, context: Context, build: Build) -> list[Verdict]:
        faults, steps = (build.metrics.get(f"environment_{own}", 0) for own in ("faults", "steps"))
        found = f"{faults:,.0f} of {steps:,.0f} steps in the environment failed."
        return [*super().check(context, build), SOUND.verdict(not faults, found)]

    def held_out(self, context: Context, contenders: Mapping[str, Build]) -> HeldOut | None:
        from headwater.models.agent.judging import likelihoods, rewards

        policies = {name: policy_of(context, build) for name, build in contenders.items()}
        policies["base"] = policies["candidate"].base()
        seen = {
            key for own in contenders.values() for key in context.table(own, "consumed")["opening"]
        }
        episodes = [
            e
            for e in self._episodes(context, "test")
            if opening_key(context, e.origin.opening) not in seen
        ]
        with self._environment(context) as act:
            asked, scores = (
                rewards(policies, episodes, act, self.table)
                if act
                else likelihoods(policies, episodes, self.table)
            )
        meaning = (
            "The final reward on a held-out task, acting greedily."
            if self.table.environment
            else "The probability per token of a held-out expert's actions. No task was tried."
        )
        rows = ((row, own.origin.opening) for own in asked for row in own.origin.voters)
        consumed = influence_of(context, rows, "measured")
        return (
            HeldOut(scores, f"{meaning} The baseline is the base model.", consumed)
            if asked
            else None
        )

    def reload(self, context: Context, build: Build) -> Tensors:
        return reload_policy(context, build)

    def package(self, context: Context, build: Build, target: Path) -> None:
        from headwater.models.packaging import package_policy

        package_policy(context.folder(build), origin_of(context, build), target)

    @contextmanager
    def _environment(self, context: Context) -> Iterator[Act | None]:
        from headwater.models.environments.isolation import Isolated
        from headwater.models.environments.sql import SqlEnvironment
        from headwater.models.environments.text import Checked

        code = self._code(context)
        make = partial(Checked, code or SqlEnvironment)
        with Isolated(make, self.table.step_seconds, "agent_policy.environment") as isolated:
            yield partial(isolated.call, "step") if self.table.environment else None

    def _episodes(self, context: Context, split: str) -> list[Episode]:
        return episodes_of(context, self._sources(context), split)

    def _sources(self, context: Context) -> list[str]:
        control = context.settings.control_policy
        others = set(context.settings.sources) - set(control.sources if control else ())
        return sorted(self.table.sources or others)

    def _code(self, context: Context) -> UserCode | None:
        if (name := self.table.environment) in (None, "sql"):
            return None
        return UserCode(str(name), "agent_policy.environment", context.workspace.folder)

    def _segmenter(self) -> str | None:
        return (
            (self.table.segmenter or self.table.model)
            if self.table.segmentation == "model"
            else None
        )


def episodes_of(context: Context, sources: list[str], split: str) -> list[Episode]:
    import polars as pl

    from headwater.episodes import ranked_episodes

    rows = context.rows("relabelled").filter(pl.col("source").is_in(sources))
    return ranked_episodes(rows, split, context.settings.seed)
