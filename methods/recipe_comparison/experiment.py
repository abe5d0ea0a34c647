"""The experiment behind `recipe_comparison`. The policies that it trains are never stored."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from headwater.assets.inputs.checkpoints import base_of, scorer_of
from headwater.assets.inputs.encoders import features_of
from headwater.assets.inputs.language_models import language_models
from headwater.assets.training.recipes import recipe_context
from headwater.assets.training.splits import ReplyMinimizer, Split
from headwater.curation.judge import preference
from headwater.errors import InputError
from headwater.methods.recipe_comparison.settings import RecipeComparisonSettings
from headwater.models.hub import ModelFiles
from headwater.models.loading import choose_device
from headwater.models.policy.causal_model import CausalModel, Sample
from headwater.models.policy.judging import judge_policies
from headwater.models.policy.recipes.offline import dpo
from headwater.models.policy.recipes.online import online_dpo
from headwater.models.policy.sampling import Sampling
from headwater.models.policy.trainer import Trainer
from headwater.models.policy.writing import answerable, answers, divergence, measures
from headwater.models.reward.bradley_terry import fit, rewards
from headwater.records.examples import Example, Reply, as_reply
from headwater.records.schema import question_text, reply_text
from headwater.stats.intervals import Floats, accuracy, accuracy_gain
from headwater.steps.contract import Attempt, Context
from headwater.steps.influence import influence, inherited

# Positive where the first reply is the better one.
Judge = Callable[[Sequence[Reply], Sequence[Reply]], Floats]


def compare_recipes(
    context: Context, table: RecipeComparisonSettings, files: ModelFiles, attempt: Attempt
) -> tuple[dict[str, float], pl.DataFrame]:
    study = _Study(context, table, files)
    for seed in range(context.settings.seed, context.settings.seed + table.seeds):
        study.run(seed, attempt)
    reward_model = context.current("reward_model")
    tables = [influence(context, study.used, "studied"), inherited(context, reward_model)]
    return study.metrics(), pl.concat(tables)


class _Study:
    def __init__(
        self, context: Context, table: RecipeComparisonSettings, files: ModelFiles
    ) -> None:
        self._context, rows = context, context.rows("relabelled")
        self._train, self._test = Split(context, rows, "train"), Split(context, rows, "test")
        self._settings = settings = context.settings.policy.model_copy(update={"rounds": 1})
        self._base = CausalModel(
            files, choose_device(context.settings.device), context.workspace.cache
        )
        self._how = Sampling(settings.max_new_tokens, settings.temperature, settings.top_p)
        self._prompts = answerable(
            [self._base], self._test.pairs, self._how.max_tokens, settings.max_length, table.prompts
        )
        if not self._prompts:
            raise InputError(
                "recipe_comparison needs held-out pairs that suit the policy, and has none."
            )
        self._reward = scorer_of(context, context.current("reward_model"))
        self._judge, self._minimize = _judge(context, table, self._test), ReplyMinimizer(context)
        self._margins: dict[str, list[Floats]] = defaultdict(list)
        self._facts: dict[str, list[float]] = defaultdict(list)
        self._judged: list[Example] = []
        self.used: list[Example] = [*self._test.pairs]

    def run(self, seed: int, attempt: Attempt) -> None:
        draws = [
            self._replies(self._answers(self._base, "base model", seed * 1000 + n))
            for n in range(self._settings.samples + 1)
        ]
        written = {"base": draws.pop()}
        # The verifier's pick among the generator's own replies, before any training.
        picks = np.array([self._reward(own)[:, 0] for own in draws]).argmax(0)
        written["best_of_n"] = [draws[pick][at] for at, pick in enumerate(picks)]
        budget = self._settings.max_pairs
        for name, recipe in {"online": online_dpo, "offline": dpo}.items():
            settings = self._settings.model_copy(update={"max_pairs": budget})
            base, parts = self._base, attempt.intermediates.unstored()
            trainer = Trainer(base.files, base.device, base.cache, settings, seed, parts=parts)
            recipe(course := recipe_context(self._context, trainer, self._train))
            budget = len(trainer.consumed)  # prompts whose samples all tied gave no pair
            samples = self._answers(trainer, f"{name} policy", seed)
            written[name] = self._replies(samples)
            self._facts[f"{name}.steps"].append(len(trainer.losses))
            self._facts[f"{name}.length"].append(measures(samples)["length"].mean())
            self._facts[f"{name}.divergence"].append(divergence(trainer, samples).mean())
            self.used += [*course.asked, *(example.lesson for example in trainer.consumed)]
        cap = self._context.settings.evaluation.max_pairs
        self._judged, margins = judge_policies(
            {"offline policy": trainer}, self._test.pairs, settings.max_length, cap
        )
        self._margins["generator"].append(margins["offline policy"])
        for one, other in [
            ("online", "offline"),
            ("online", "base"),
            ("offline", "base"),
            ("best_of_n", "base"),
        ]:
            self._margins[f"{one}_over_{other}"].append(self._judge(written[one], written[other]))

    def metrics(self) -> dict[str, float]:
        """Every seed's result on one prompt is in that prompt's cluster."""
        margins = {name: np.concatenate(own) for name, own in self._margins.items()}
        seeds, generator = len(self._margins["generator"]), margins.pop("generator")
        metrics = {name: float(np.mean(values)) for name, values in self._facts.items()}
        for name, values in margins.items():
            metrics |= accuracy(values, _clusters(self._prompts * seeds)).named(name)
        verifier = np.tile(self._reward(self._judged) @ [1, -1], seeds)
        clusters = _clusters(self._judged * seeds)
        return (
            metrics
            | accuracy(verifier, clusters).named("verifier_accuracy")
            | accuracy(generator, clusters).named("generator_accuracy")
            | accuracy_gain(verifier, generator, clusters).named("gap")
            | {"prompts": len(self._prompts), "held_out": len(self._judged), "seeds": seeds}
        )

    def _answers(self, policy: CausalModel, who: str, seed: int) -> list[Sample]:
        return answers(policy, self._prompts, self._how, self._settings.max_length, who, seed)

    def _replies(self, samples: Sequence[Sample]) -> list[Reply]:
        said = [as_reply(own, s.text) for own, s in zip(self._prompts, samples, strict=True)]
        return [
            clean or replace(raw, reply=[])
            for raw, clean in zip(said, self._minimize(said), strict=True)
        ]


def _clusters(lessons: Sequence[Example]) -> "np.typing.NDArray[np.int64]":
    return np.unique([lesson.origin.opening for lesson in lessons], return_inverse=True)[1]


def _judge(context: Context, table: RecipeComparisonSettings, test: Split) -> Judge:
    if table.judge:
        model = language_models(context).open(
            table.judge, "recipe_comparison.judge", minimized=True
        )
        return lambda ones, others: np.array(
            [
                preference(
                    model, question_text(a.prompt), reply_text(a.reply), reply_text(b.reply), ()
                )
                for a, b in zip(ones, others, strict=True)
            ]
        )
    # Labels that the training reward model never saw.
    encoder = base_of(context, context.current("reward_model"))
    both = features_of(context, encoder, test.pairs)
    weights = fit(both[:, 0] - both[:, 1], context.settings.reward_model.l2)
    return lambda ones, others: rewards(
        weights, features_of(context, encoder, ones) - features_of(context, encoder, others)
    )[:, 0]
