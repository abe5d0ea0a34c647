"""What a recipe is given, and what every recipe does with it."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from headwater.errors import InputError
from headwater.hashing import digest
from headwater.models.policy.rendering import TokenizedExample, TokenizedSequence, UnusableError
from headwater.models.policy.sampling import Request, Sampling
from headwater.models.policy.trainer import Trainer
from headwater.models.policy.writing import diversity
from headwater.models.reinforcement.learner import Leaks, no_leaks
from headwater.models.reinforcement.rewards import Reward
from headwater.progress import log
from headwater.records.examples import Example, L, Messages, Pair, Reply, as_reply

Ranker = Callable[[Sequence[Reply]], Sequence[float]]
# The same replies without personal data, or None where that could not be made sure of.
Minimizer = Callable[[Sequence[Reply]], list[Reply | None]]


class NothingToLearnError(InputError):
    """A recipe found no example. That is a fault only if it is so in every shard."""


@dataclass(frozen=True)
class Draft:
    """A reply that the policy wrote. It has the lineage of the row that prompted it."""

    reply: Reply
    stopped: bool


@dataclass
class RecipeContext:
    trainer: Trainer
    pairs: Sequence[Pair]
    replies: Sequence[Reply]
    minimize: Minimizer
    reward: Ranker
    shard: int = 0
    shards: int = 1
    left_out: dict[str, str] = field(default_factory=dict)  # a reason, by row
    asked: list[Example] = field(default_factory=list)  # whatever prompted a sample
    metrics: dict[str, float] = field(default_factory=dict)
    task_reward: Reward | None = None  # for `ppo` and `grpo`
    leaks: Leaks = no_leaks

    def take(self, lessons: Sequence[L], recipe: str, needs: str) -> list[TokenizedExample]:
        """Up to the cap. It takes a prompt with all its lessons, so that the prompt is shared."""
        planted = [lesson for lesson in lessons if lesson.origin.planted]
        lessons = [lesson for lesson in lessons if not lesson.origin.planted]
        if not lessons:
            raise NothingToLearnError(
                f"The recipe {recipe} learns from {needs}, and the train split has none."
                ' Add such a source, or choose another policy.recipe, or "none".'
            )
        trainer, settings = self.trainer, self.trainer.settings
        ordered = sorted(lessons, key=lambda lesson: digest([trainer.seed, lesson.prompt]))
        renderer = trainer.renderer(settings.max_length)
        cap = trainer.cap(settings.max_pairs)
        share = cap and len(range(self.shard, cap, self.shards))
        examples, left_out = renderer.take(ordered, share)
        self.left_out |= left_out
        reasons = ", ".join(f"{n:,} {reason}" for reason, n in Counter(left_out.values()).items())
        if not examples:
            raise NothingToLearnError(
                f"No example suits the policy ({reasons})."
                " Check policy.max_length and policy.model."
            )
        log.info(
            f"policy: {recipe} on {len(examples):,} of {len(lessons):,} examples"
            + (f" in shard {self.shard + 1} of {self.shards}" if self.shards > 1 else "")
            + f", on {trainer.device}"
            + (f", leaving out {reasons}" if left_out else "")
            + (". Set policy.max_pairs to use more" if "over_max_pairs" in reasons else "")
        )
        return examples + renderer.take(planted, None)[0]  # canaries are beside the cap

    def write(
        self, lessons: Sequence[Example], prompts: Sequence[Messages], count: int = 1
    ) -> list[list[Draft]]:
        """Sample from `prompts`, as replies to each lesson's own prompt. Empty ones go."""
        trainer, settings = self.trainer, self.trainer.settings
        renderer = trainer.renderer(settings.max_length)
        wanted: list[tuple[int, Request]] = []
        for at, (lesson, prompt) in enumerate(zip(lessons, prompts, strict=True)):
            try:
                tokens = renderer.prompt(prompt, settings.max_new_tokens, lesson.origin.tools)
            except UnusableError as reason:
                self.left_out[lesson.origin.id] = str(reason)
            else:
                seeds = (digest([trainer.seed, len(trainer.losses), n]) for n in range(count))
                wanted += [(at, Request(tokens, int(seed[:15], 16))) for seed in seeds]
                self.asked.append(lesson)
                self.left_out[lesson.origin.id] = "no_usable_sample"  # unless it is trained on
        how = Sampling(settings.max_new_tokens, settings.temperature, settings.top_p)
        owners = [lessons[at].origin.voters for at, _ in wanted]
        samples = trainer.sample([request for _, request in wanted], how, "Sampling", owners)
        said = [as_reply(lessons[at], s.text) for (at, _), s in zip(wanted, samples, strict=True)]
        drafts: list[list[Draft]] = [[] for _ in lessons]
        for (at, _), sample, reply in zip(wanted, samples, self.minimize(said), strict=True):
            if reply and sample.text:
                drafts[at].append(Draft(reply, sample.stopped))
        self.metrics["diversity"] = diversity([sample.text for sample in samples])
        self.metrics.setdefault("first_diversity", self.metrics["diversity"])
        trainer.note({"diversity": self.metrics["diversity"]})
        return drafts

    def fit(
        self, pairs: Sequence[tuple[Draft, Draft]], task: str, likelihood_weight: float = 0.0
    ) -> None:
        """Train on (better, worse). A reply that was cut off does not get to end its turn."""
        renderer, examples = self.trainer.renderer(self.trainer.settings.max_length), []
        for drafts in pairs:
            better, worse = (draft.reply for draft in drafts)
            origin = replace(better.origin, generated=True)
            try:
                example = renderer.render(Pair(origin, better.prompt, better.reply, worse.reply))
            except UnusableError as reason:
                self.left_out[better.origin.id] = str(reason)
            else:
                sides = zip(example.sides, drafts, strict=True)
                ended = tuple(
                    side if draft.stopped else self._unended(side) for side, draft in sides
                )
                examples.append(replace(example, sides=ended))
        if not examples:
            raise NothingToLearnError(
                f"{task}: the policy wrote no usable reply. Check policy.max_length,"
                " policy.max_new_tokens and policy.temperature."
            )
        self.trainer.fit_pairs(examples, task, likelihood_weight)

    def _unended(self, side: TokenizedSequence) -> TokenizedSequence:
        first = side.scored.index(True)
        stops = (
            at for at in range(first + 1, len(side.tokens)) if side.tokens[at] in self.trainer.stops
        )
        end = next(stops, None)
        return TokenizedSequence(side.tokens[:end], side.scored[:end])
