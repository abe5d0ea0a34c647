"""The data and trainer that a recipe works with, and the steps that recipes share."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from headwater.errors import InputError
from headwater.hashing import digest
from headwater.models.policy.rendering import (
    Side,
    TokenizedExample,
    TokenizedSequence,
    UnusableError,
)
from headwater.models.policy.sampling import Request, Sampling
from headwater.models.policy.trainer import Trainer
from headwater.models.policy.writing import diversity
from headwater.models.reinforcement.rewards import Reward
from headwater.models.reinforcement.trainer import LeakDetector, no_leaks
from headwater.progress import log
from headwater.records.examples import Example, L, Messages, Pair, Reply, as_reply

Ranker = Callable[[Sequence[Reply]], Sequence[float]]
# Returns each reply without personal data, or None if that could not be verified.
Minimizer = Callable[[Sequence[Reply]], list[Reply | None]]


class NothingToLearnError(InputError):
    """A recipe found no example to train on. The step fails only if every shard raises this."""


@dataclass(frozen=True)
class Draft:
    """One side of a training pair. A sampled one has the lineage of the row that prompted it."""

    reply: Reply
    stopped: bool


@dataclass
class RecipeContext:
    """One shard's trainer and data, and what its recipes have recorded so far."""

    trainer: Trainer
    pairs: Sequence[Pair]
    replies: Sequence[Reply]
    minimize: Minimizer
    reward: Ranker
    shard: int = 0
    shards: int = 1
    left_out: dict[str, str] = field(default_factory=dict)  # a reason, by row
    asked: list[Example] = field(default_factory=list)  # the examples that prompted a sample
    metrics: dict[str, float] = field(default_factory=dict)
    task_reward: Reward | None = None  # for `ppo` and `grpo`
    leaks: LeakDetector = no_leaks

    def usable(self, examples: Sequence[L]) -> tuple[list[TokenizedExample], dict[str, str]]:
        """Tokenize this shard's share of any `max_pairs`, and say why other rows were left out."""
        seed, settings = self.trainer.seed, self.trainer.settings
        real = (example for example in examples if not example.origin.planted)
        ordered = sorted(real, key=lambda example: digest([seed, example.prompt]))
        cap = settings.max_pairs and len(range(self.shard, settings.max_pairs, self.shards))
        renderer = self.trainer.renderer(settings.max_length)
        selected, left_out = renderer.take(ordered, cap)
        canaries = [example for example in examples if example.origin.planted and selected]
        return selected + renderer.take(canaries, None)[0], left_out

    def select(self, examples: Sequence[L], recipe: str, needs: str) -> list[TokenizedExample]:
        """Return the usable examples for a recipe, and record those that are left out.

        `needs` describes the data that the recipe learns from, for the error if there is none.
        """
        if all(example.origin.planted for example in examples):
            raise NothingToLearnError(
                f"The recipe {recipe} learns from {needs}, and the train split has none."
                ' Add such a source, or choose another policy.recipe, or "none".'
            )
        selected, left_out = self.usable(examples)
        self.left_out |= left_out
        reasons = ", ".join(f"{n:,} {reason}" for reason, n in Counter(left_out.values()).items())
        if not selected:
            raise NothingToLearnError(
                f"No example suits the policy ({reasons})."
                " Check policy.max_length and policy.model."
            )
        if not self.trainer.is_shard:
            log.info(
                f"policy: {recipe} on {len(selected):,} of {len(examples):,} examples,"
                f" on {self.trainer.device}"
            )
        self.metrics[f"{recipe}.examples"] = len(selected)
        return selected

    def sample(
        self, examples: Sequence[Example], prompts: Sequence[Messages], count: int = 1
    ) -> list[list[Draft]]:
        """Sample `count` replies to each prompt, and attach them to the example's own prompt.

        Replies that are empty, or that minimizing withholds, are dropped.
        """
        trainer, settings = self.trainer, self.trainer.settings
        renderer = trainer.renderer(settings.max_length)
        seeds = [digest([trainer.seed, len(trainer.losses), n]) for n in range(count)]
        indices, requests = list[int](), list[Request]()
        for index, (example, prompt) in enumerate(zip(examples, prompts, strict=True)):
            try:
                tokens = renderer.prompt(prompt, settings.max_new_tokens, example.origin.tools)
            except UnusableError as reason:
                self.left_out[example.origin.id] = str(reason)
            else:
                indices += [index] * count
                requests += [Request(tokens, int(seed[:15], 16)) for seed in seeds]
                self.asked.append(example)
                self.left_out[example.origin.id] = "no_usable_sample"  # unless it is trained on
        sampling = Sampling(settings.max_new_tokens, settings.temperature, settings.top_p)
        owners = [examples[index].origin.voters for index in indices]
        samples = trainer.sample(requests, sampling, "Sampling", owners)
        replies = [as_reply(examples[i], s.message) for i, s in zip(indices, samples, strict=True)]
        drafts: list[list[Draft]] = [[] for _ in examples]
        for index, sample, reply in zip(indices, samples, self.minimize(replies), strict=True):
            if reply and sample.text:
                drafts[index].append(Draft(reply, sample.stopped))
        self.metrics["diversity"] = diversity([sample.text for sample in samples])
        self.metrics.setdefault("first_diversity", self.metrics["diversity"])
        trainer.report({"diversity": self.metrics["diversity"]})
        return drafts

    def fit(
        self, pairs: Sequence[tuple[Draft, Draft]], task: str, likelihood_weight: float = 0.0
    ) -> None:
        """Train one phase on (better, worse) pairs."""
        renderer, examples = self.trainer.renderer(self.trainer.settings.max_length), []
        for drafts in pairs:
            better, worse = (draft.reply for draft in drafts)
            origin = replace(better.origin, generated=True)
            try:
                example = renderer.render(Pair(origin, better.prompt, better.reply, worse.reply))
            except UnusableError as reason:
                self.left_out[better.origin.id] = str(reason)
            else:
                sides = tuple(map(self._as_generated, example.sides, drafts))
                examples.append(replace(example, sides=sides))
        if not examples:
            raise NothingToLearnError(
                f"{task}: the policy wrote no usable reply. Check policy.max_length,"
                " policy.max_new_tokens and policy.temperature."
            )
        self.trainer.fit_pairs(examples, task, likelihood_weight)

    def _as_generated(self, side: Side, draft: Draft) -> Side:
        """Remove the end of turn that the template added, if the reply was in fact cut off."""
        tokens, loss_mask = last = side[-1]
        for end in range(last.prompt_length + 1, len(tokens)):
            if not draft.stopped and tokens[end] in self.trainer.stop_tokens:
                return (TokenizedSequence(tokens[:end], loss_mask[:end]),)
        return side
