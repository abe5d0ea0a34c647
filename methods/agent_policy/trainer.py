"""Clone the demonstrations, explore once, and then train on every level of preference together."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from torch import Tensor

from headwater.compute.protocols import LanguageModel
from headwater.errors import InputError
from headwater.hashing import digest
from headwater.methods.agent_policy.curriculum import buckets, phases
from headwater.methods.agent_policy.preferences import (
    Preference,
    from_groups,
    from_logs,
    from_rollouts,
    is_expert,
)
from headwater.methods.agent_policy.rollouts import Act, Explorer
from headwater.methods.agent_policy.segmentation import (
    action_entropies,
    by_entropy,
    by_model,
    evenly,
    spans,
)
from headwater.methods.agent_policy.settings import AgentPolicySettings
from headwater.models.policy.losses import dpo_loss, likelihood_loss
from headwater.models.policy.packing import distinct_tokens, families, sides_of
from headwater.models.policy.rendering import Renderer, TokenizedExample, UnusableError
from headwater.models.policy.trainable import deal, mean_length
from headwater.models.policy.trainer import Reference, Trainer
from headwater.models.training import Batch, train
from headwater.progress import log
from headwater.records.episodes import Episode, Turn, as_messages
from headwater.records.examples import Example, Pair, Reply
from headwater.settings.training import PolicySettings, TrainingSettings

Minimizer = Callable[[Sequence[str]], Sequence[str | None]]
Hands = Mapping[str, Sequence[TokenizedExample]]  # a step's examples, by level

_CPU_EXPLORED = 8


def trainer_settings(settings: AgentPolicySettings) -> PolicySettings:
    return PolicySettings(
        **settings.model_dump(include={*TrainingSettings.model_fields, "model", "max_length"})
    )


def demonstration(renderer: Renderer, episode: Episode) -> tuple[Episode, TokenizedExample]:
    """With as many of its first steps as fit. Only the actions' tokens are scored."""
    found, low, high = None, 1, len(episode.turns)
    while low <= high:
        count = high if found is None and high == len(episode.turns) else (low + high) // 2
        lesson = Reply(episode.origin, episode.prompt, as_messages(episode.turns[:count])[:-1])
        try:
            example = replace(
                renderer.render(lesson, cut=False), truncated=count < len(episode.turns)
            )
            found, low = (replace(episode, turns=episode.turns[:count]), example), count + 1
        except UnusableError as reason:
            if str(reason) != "over_max_length":
                raise
            high = count - 1
    if found is None:
        raise UnusableError("over_max_length")
    return found


@dataclass
class AgentTrainer:
    trainer: Trainer
    settings: AgentPolicySettings
    act: Act | None = None
    minimize: Minimizer = list
    segmenter: LanguageModel | None = None
    cloned: list[tuple[Episode, TokenizedExample]] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # a reason, by row
    metrics: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # on whatever could not be trained

    def __post_init__(self) -> None:
        self._renderer = self.trainer.renderer(self.settings.max_length)

    def clone(self, episodes: Sequence[Episode]) -> None:
        settings, cap = self.settings, self.trainer.cap(self.settings.max_episodes)
        for episode in episodes:
            try:
                if not is_expert(episode, settings):
                    raise UnusableError("below_expert_reward")
                if len(self.cloned) == cap:
                    raise UnusableError("over_max_episodes")
                self.cloned.append(demonstration(self._renderer, episode))
            except UnusableError as reason:
                self.left_out[episode.origin.id] = str(reason)
        if not self.cloned:
            reasons = ", ".join(
                f"{n:,} {why}" for why, n in Counter(self.left_out.values()).items()
            )
            raise InputError(
                f"agent_policy has no demonstration to clone ({reasons or 'no episodes'})."
                " Check its sources, expert_reward and max_length."
            )
        self.trainer.fit_likelihood([example for _, example in self.cloned], "Training (cloning)")
        self.metrics["pairs.cloning"] = len(self.cloned)

    def explore(
        self, episodes: Sequence[Episode]
    ) -> dict[str, list[tuple[Preference, TokenizedExample]]]:
        settings, experts = self.settings, [episode for episode, _ in self.cloned]
        found = {"trajectory": from_logs(experts, episodes, settings), "step": [], "group": []}
        if self.act:
            most = settings.explored or (
                _CPU_EXPLORED if self.trainer.device.type == "cpu" else None
            )
            whole = [own for own in self.cloned if not own[1].truncated][:most]
            experts = [episode for episode, _ in whole]
            explorer = Explorer(self.trainer, self.act, settings, self.trainer.seed)
            for level in dict.fromkeys(settings.levels):
                found[level] += (
                    from_groups(explorer, self._groups(whole), settings)
                    if level == "group"
                    else from_rollouts(explorer, experts, level == "trajectory", settings)
                )
            self.metrics |= {
                "environment_steps": explorer.calls,
                "environment_faults": explorer.faults,
            }
        rendered = {level: list(self._rendered(found[level])) for level in settings.levels}
        for level, pairs in rendered.items():
            self.metrics[f"pairs.{level}"] = len(pairs)
            if not pairs:
                self.notes.append(f"No {level} pairs: {self._why_none(level)}.")
        return {level: pairs for level, pairs in rendered.items() if pairs}

    def prefer(self, pairs: Mapping[str, Sequence[tuple[Preference, TokenizedExample]]]) -> None:
        settings, trainer, size = self.settings, self.trainer, self.settings.batch_size
        sets = {level: [example for _, example in own] for level, own in pairs.items()}
        steps = settings.steps or max(3, *(-(-len(own) // size) for own in sets.values()))
        cloning = [example for _, example in self.cloned]
        hands = {
            n: deal(own, size, steps, trainer.seed)
            for n, own in {"cloning": cloning, **sets}.items()
        }
        if settings.curriculum and "group" in pairs:
            hands["group"] = self._in_phases(pairs["group"], steps)
        each = [dict(zip(hands, step, strict=True)) for step in zip(*hands.values(), strict=True)]
        used = {id(e): e for step in each for level in sets for e in step[level]}.values()
        tokens = [sum(distinct_tokens(sides_of(own)) for own in step.values()) for step in each]
        how = trainer.settings.model_copy(
            update={"learning_rate": settings.preference_rate or settings.learning_rate / 5}
        )
        content = [digest([sides_of(own) for own in step.values()]) for step in each]
        recipe = ["levels", settings.beta, how.learning_rate, content]
        with trainer.phase(recipe, list(used), lambda: sum(tokens)) as (file, finished):
            reference = trainer.reference([] if finished else list(used))
            batches = [
                Batch(
                    partial(self.losses, step, reference),
                    [step["cloning"][0].lesson.origin.id],
                    count,
                )
                for step, count in zip(each, tokens, strict=True)
            ]
            task = "Training (preferences)"
            trainer.losses += train(trainer.tuned, batches, how, trainer.report, file, task)

    def losses(self, step: Hands, reference: Reference) -> Iterator[Tensor]:
        """They add up to the sum of each level's mean."""
        for level, hand in step.items():
            for own, scores in self.trainer.scored(families(hand)):
                if level == "cloning":
                    yield likelihood_loss(scores, mean_length(hand)) / len(hand)
                else:
                    yield dpo_loss(scores, reference(own), self.settings.beta) / len(hand)

    def _groups(
        self, cloned: Sequence[tuple[Episode, TokenizedExample]]
    ) -> list[tuple[Episode, int, int]]:
        settings, experts = self.settings, [episode for episode, _ in cloned]
        if settings.segmentation == "entropy" and cloned:
            starts = by_entropy([action_entropies(self.trainer, e.sides[0]) for _, e in cloned])
        elif self.segmenter:
            starts = [by_model(self.segmenter, expert) for expert in experts]
        else:
            starts = [evenly(len(e.turns), settings.groups, settings.group_steps) for e in experts]
        both = zip(experts, starts, strict=True)
        return [(expert, *span) for expert, own in both for span in spans(own, len(expert.turns))]

    def _in_phases(
        self, pairs: Sequence[tuple[Preference, TokenizedExample]], steps: int
    ) -> list[list[TokenizedExample]]:
        placed = buckets([own.end - own.start for own, _ in pairs], [own.gap for own, _ in pairs])
        self.metrics |= {
            f"bucket.{a + 1}_{b + 1}": n for (a, b), n in sorted(Counter(placed).items())
        }
        pools, empty = phases(placed)
        for phase in empty:
            self.notes.append(
                f"The curriculum's phase {phase} has no pairs, and takes the next one's."
            )
        counts = Counter(3 * step // steps for step in range(steps))
        return [
            hand
            for at, pool in enumerate(pools)
            for hand in deal(
                [pairs[n][1] for n in pool],
                self.settings.batch_size,
                counts[at],
                self.trainer.seed + at,
            )
        ]

    def _rendered(
        self, preferences: Sequence[Preference]
    ) -> Iterator[tuple[Preference, TokenizedExample]]:
        for own in preferences:
            try:
                yield own, self._renderer.render(self._as_pair(own), cut=False)
            except UnusableError:
                continue

    def _as_pair(self, own: Preference) -> Example:
        expert, chosen = own.expert, as_messages(own.expert.turns[own.start : own.end])[:-1]
        if own.logged:
            origin = replace(expert.origin, voters=expert.origin.voters + own.logged.origin.voters)
            rejected = as_messages(demonstration(self._renderer, own.logged)[0].turns)[:-1]
            return Pair(origin, expert.prompt, chosen, rejected, own.logged.prompt)
        # What the environment said has been through no data stage.
        texts = self.minimize([text for turn in own.rival for text in turn[:2]])
        if not texts or None in texts:
            raise UnusableError("no_usable_sample")
        turns = [Turn(str(a), str(b)) for a, b in zip(texts[::2], texts[1::2], strict=True)]
        prompt = expert.prompt + as_messages(expert.turns[: own.start])
        return Pair(replace(expert.origin, generated=True), prompt, chosen, as_messages(turns)[:-1])

    def _why_none(self, level: str) -> str:
        if self.act:
            return "no rollout that fits max_length did worse than its demonstration"
        if level == "trajectory":
            return f"no demonstration shares its {self.settings.same_task} with a worse episode"
        return "they take rollouts, and there is no environment"


def learn(apprenticeship: AgentTrainer, episodes: Sequence[Episode]) -> list[str]:
    """Returns the levels that were trained."""
    apprenticeship.clone(episodes)
    if pairs := apprenticeship.explore(episodes):
        apprenticeship.prefer(pairs)
    levels = ["cloning", *pairs]
    log.info(" ".join([f"agent_policy: trained by {', '.join(levels)}.", *apprenticeship.notes]))
    return levels
