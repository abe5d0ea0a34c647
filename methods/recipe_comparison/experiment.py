"""Train online and offline DPO at an equal budget, and have a judge compare their replies.

Follows "All Roads Lead to Likelihood" (OpenReview sCL5mSTpKm), but starts from the base model and
uses a pretrained encoder as the reward model. The policies that it trains are never stored.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from headwater.assets.inputs.checkpoints import base_of, scorer_of
from headwater.assets.inputs.encoders import featurizer
from headwater.assets.inputs.language_models import language_models
from headwater.assets.training.recipes import recipe_context
from headwater.assets.training.reply_minimizer import ReplyMinimizer
from headwater.assets.training.splits import Split
from headwater.curation.judge import preference
from headwater.errors import InputError
from headwater.models.hub import ModelFiles
from headwater.models.loading import choose_device
from headwater.models.policy.causal_model import CausalModel, Sample
from headwater.models.policy.judging import judge_policies
from headwater.models.policy.recipes.catalogue import RECIPES
from headwater.models.policy.sampling import Sampling
from headwater.models.policy.trainer import Trainer
from headwater.models.policy.writing import answerable, answers, divergence, writing_metrics
from headwater.models.reward.bradley_terry import observe, rewards
from headwater.models.reward.selection import select
from headwater.records.examples import Example, Reply, as_reply
from headwater.records.schema import question_text, reply_text
from headwater.stats.intervals import Clusters, Floats, accuracy, accuracy_gain
from headwater.steps.contract import Attempt, Context
from headwater.steps.influence import influence, inherited

# Returns a margin for each two replies, positive where the first is the better.
Judge = Callable[[Sequence[Reply], Sequence[Reply]], Floats]

_MATCHES = [("online", "offline"), ("online", "base"), ("offline", "base"), ("best_of_n", "base")]


class Experiment:
    """Trains both recipes once for each call of `run`, and pools the results over those seeds."""

    def __init__(self, context: Context, base: ModelFiles, judge: str | None, prompts: int) -> None:
        self._context = context
        rows = context.rows("relabelled")
        self._train, self._test = Split(context, rows, "train"), Split(context, rows, "test")
        self._policy = policy = context.settings.policy.model_copy(update={"rounds": 1})
        device = choose_device(context.settings.device)
        self._base = CausalModel(base, device, context.workspace.cache)
        self._sampling = Sampling(policy.max_new_tokens, policy.temperature, policy.top_p)
        self._prompts = answerable(
            [self._base], self._test.pairs, policy.max_new_tokens, policy.max_length, prompts
        )
        if not self._prompts:
            raise InputError(
                "recipe_comparison has no held-out pair whose prompt the policy can take."
                " Add preference pairs, or raise policy.max_length."
            )
        self._reward = scorer_of(context, context.current("reward_model"))
        self._judge = _open_judge(context, judge, self._test)
        self._minimize = ReplyMinimizer(context)
        self._margins: dict[str, list[Floats]] = defaultdict(list)  # by match, then by seed
        self._generator_margins: list[Floats] = []  # of the offline policy, on `_scored_pairs`
        self._scored_pairs: list[Example] = []
        self._statistics: dict[str, list[float]] = defaultdict(list)
        self._used: list[Example] = [*self._test.pairs]

    def run(self, seed: int, attempt: Attempt) -> None:
        draws = [
            self._as_replies(self._sample(self._base, "base model", seed * 1000 + n))
            for n in range(self._policy.samples + 1)
        ]
        replies = {"base": draws.pop()}
        # The reward model's pick among the base model's replies, before any training.
        picks = np.array([self._reward(draw)[:, 0] for draw in draws]).argmax(0)
        replies["best_of_n"] = [draws[pick][prompt] for prompt, pick in enumerate(picks)]
        budget = self._policy.max_pairs
        for name, recipe in {"online": RECIPES["online_dpo"], "offline": RECIPES["dpo"]}.items():
            settings = self._policy.model_copy(update={"max_pairs": budget})
            base, unstored = self._base, attempt.intermediates.unstored()
            trainer = Trainer(base.files, base.device, base.cache, settings, seed, parts=unstored)
            training = recipe_context(self._context, trainer, self._train)
            recipe(training)
            budget = len(trainer.consumed)  # prompts whose samples all tied gave no pair
            samples = self._sample(trainer, f"{name} policy", seed)
            replies[name] = self._as_replies(samples)
            self._statistics[f"{name}.steps"].append(len(trainer.losses))
            self._statistics[f"{name}.length"].append(writing_metrics(samples)["length"].mean())
            self._statistics[f"{name}.divergence"].append(divergence(trainer, samples).mean())
            self._used += [*training.asked, *(example.raw for example in trainer.consumed)]
        max_pairs = self._context.settings.evaluation.max_pairs
        self._scored_pairs, margins = judge_policies(
            {"offline policy": trainer}, self._test.pairs[:max_pairs], settings.max_length
        )
        self._generator_margins.append(margins["offline policy"])
        for one, other in _MATCHES:
            self._margins[f"{one}_over_{other}"].append(self._judge(replies[one], replies[other]))

    def metrics(self) -> dict[str, float]:
        """Return win rates and accuracies. Their intervals cluster a prompt's seeds together."""
        seeds = len(self._generator_margins)
        metrics = {name: float(np.mean(values)) for name, values in self._statistics.items()}
        prompts, pairs = _clusters(self._prompts * seeds), _clusters(self._scored_pairs * seeds)
        for name, margins in self._margins.items():
            judged = ~np.isnan(leads := np.concatenate(margins))
            if not judged.any():
                raise InputError("recipe_comparison.judge gave no verdict. Name another model.")
            metrics |= accuracy(leads[judged], prompts[judged]).named(name)
        verifier = np.tile(self._reward(self._scored_pairs) @ [1, -1], seeds)
        generator = np.concatenate(self._generator_margins)
        return (
            metrics
            | accuracy(verifier, pairs).named("verifier_accuracy")
            | accuracy(generator, pairs).named("generator_accuracy")
            | accuracy_gain(verifier, generator, pairs).named("gap")
            | {"prompts": len(self._prompts), "held_out": len(self._scored_pairs), "seeds": seeds}
        )

    def consumed(self) -> pl.DataFrame:
        """Return the rows that influenced the results, directly or through the reward model."""
        context = self._context
        direct = influence(context, self._used, "studied")
        return pl.concat([direct, inherited(context, context.current("reward_model"))])

    def _sample(self, policy: CausalModel, name: str, seed: int) -> list[Sample]:
        return answers(policy, self._prompts, self._sampling, self._policy.max_length, name, seed)

    def _as_replies(self, samples: Sequence[Sample]) -> list[Reply]:
        """Return the samples as minimized replies. One that cannot be minimized becomes empty."""
        replies = list(map(as_reply, self._prompts, (sample.message for sample in samples)))
        pairs = zip(replies, self._minimize(replies), strict=True)
        return [minimized or replace(reply, reply=[]) for reply, minimized in pairs]


def _clusters(examples: Sequence[Example]) -> Clusters:
    return np.unique([example.origin.opening for example in examples], return_inverse=True)[1]


def _open_judge(context: Context, name: str | None, test: Split) -> Judge:
    """Return the named language model, or else a reward model fitted to the held-out labels."""
    if name:
        model = language_models(context).open(name, "recipe_comparison.judge", minimized=True)

        def compare(a: Reply, b: Reply) -> float:
            question = question_text(a.prompt)
            lead = preference(model, question, reply_text(a.reply), reply_text(b.reply), ())
            return np.nan if lead is None else lead

        return lambda ones, others: np.array(list(map(compare, ones, others)))
    features = featurizer(context, base_of(context, context.current("reward_model")))
    observed = observe(test.pairs, [], features, {}, context.settings.seed)
    assert observed
    weights = select(observed, context.settings.reward_model.l2).tensors
    return lambda ones, others: rewards(weights, features(ones) - features(others))[:, 0]
