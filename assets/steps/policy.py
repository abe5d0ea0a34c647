from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from headwater.assets.minimizing import detection_parameters
from headwater.assets.steps.learning import Learner
from headwater.assets.steps.reward_model import scorer_of
from headwater.assets.teaching import (
    ReplyMinimizer,
    Split,
    base_of,
    influence,
    inherited,
    policy_of,
)
from headwater.ledger.entries import Build
from headwater.settings.schema import Settings
from headwater.steps.contract import Attempt, Context, Files

if TYPE_CHECKING:
    from headwater.assets.steps.learning import Margins
    from headwater.lessons import Lesson
    from headwater.models.policy.recipes.course import Course
    from headwater.models.policy.trainer import Trainer
    from headwater.models.weights import Tensors


class Policy(Learner):
    """A Hugging Face chat model, tuned by the recipes in `policy.recipe`."""

    name = "policy"
    kinds = frozenset({"huggingface", "pytorch"})
    base_setting = "model"

    def __init__(self, settings: Settings) -> None:
        self.inputs = ("relabelled", *["reward_model"] * settings.policy.needs_reward_model)

    def parameters(self, context: Context) -> dict[str, Any]:
        writes = context.settings.policy.writes_text
        return super().parameters(context) | {
            "minimize": detection_parameters(context) if writes else None
        }

    def compute(self, context: Context, attempt: Attempt) -> Files:
        import polars as pl

        from headwater.models.loading import choose_device
        from headwater.models.policy.recipes.catalogue import RECIPES
        from headwater.models.policy.trainer import Trainer
        from headwater.models.tuning import save, tensors_of

        settings, rows = context.settings, context.rows("relabelled")
        trainer = Trainer(
            self.base(context),
            choose_device(settings.device),
            context.workspace.cache,
            settings.policy,
            settings.seed,
            partial(context.tracker.log_metrics, attempt.run_id),
            attempt.progress,
        )
        course = course_for(context, trainer, Split(context, rows, "train"))
        for recipe in settings.policy.recipe:
            RECIPES[recipe](course)
        save(trainer.tuned, trainer.tokenizer, trainer.files, attempt.folder)
        consumed = [
            influence(context, (example.lesson for example in trainer.consumed)),
            influence(context, course.asked, "prompted"),
            *(inherited(context, asset) for asset in self.inputs[1:]),
        ]
        metrics = course.metrics | {
            "examples": len(trainer.consumed),
            "tokens": trainer.tokens,
            "steps": len(trainer.losses),
            "first_loss": trainer.losses[0],
            "last_loss": trainer.losses[-1],
        }
        truncated = [example.lesson.origin.id for example in trainer.consumed if example.truncated]
        tensors = tensors_of(trainer.tuned)
        return self.checkpoint(
            context, tensors, rows, pl.concat(consumed), metrics, course.left_out, truncated
        )

    def reload(self, context: Context, build: Build) -> Tensors:
        from headwater.models.loading import choose_device
        from headwater.models.policy.causal_model import KIND
        from headwater.models.tuning import load_checkpoint, tensors_of

        base, device = base_of(context, build), choose_device(context.settings.device)
        exact = build.recipe.parameters["weights"] == "all"
        return tensors_of(load_checkpoint(base, context.folder(build), KIND, device, exact))

    def margins(
        self, context: Context, contenders: Mapping[str, Build], lessons: Sequence[Lesson]
    ) -> Margins:
        from headwater.models.policy.judging import judge_policies

        policies = {name: policy_of(context, build) for name, build in contenders.items()}
        max_length = contenders["candidate"].recipe.parameters["max_length"]
        return judge_policies(policies, lessons, max_length, context.settings.evaluation.max_pairs)


def course_for(context: Context, trainer: Trainer, split: Split) -> Course:
    from headwater.models.policy.recipes.course import Course

    reward = cache(lambda: scorer_of(context, context.current("reward_model")))
    return Course(
        trainer,
        split.pairs,
        split.replies,
        ReplyMinimizer(context),
        lambda replies: reward()(replies)[:, 0].tolist() if replies else [],
    )
