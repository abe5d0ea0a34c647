"""Hierarchical Preference Learning (arXiv 2510.03253). README.md lists the departures.

Clone the demonstrations, explore once, and then train on every level of preference together.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from math import ceil

import numpy as np
from torch import Tensor

from headwater.compute.protocols import LanguageModel
from headwater.errors import InputError
from headwater.hashing import digest
from headwater.methods.agent_policy import curriculum, preferences, segmentation
from headwater.methods.agent_policy.preferences import Group, Preference
from headwater.methods.agent_policy.rollouts import EnvStep, Explorer
from headwater.methods.agent_policy.settings import AgentPolicySettings
from headwater.models.policy.losses import dpo_loss, likelihood_loss
from headwater.models.policy.packing import distinct_tokens, prefix_groups, sequences_of
from headwater.models.policy.rendering import Renderer, TokenizedExample, UnusableError
from headwater.models.policy.trainable import shuffled_batches
from headwater.models.policy.trainer import Reference, Trainer
from headwater.models.training import Batch, train
from headwater.progress import log
from headwater.records.episodes import Episode, Turn, as_messages
from headwater.records.examples import Pair, Reply
from headwater.settings.training import PolicySettings, TrainingSettings

Demonstration = tuple[Episode, TokenizedExample]
TokenizedPairs = list[tuple[Preference, TokenizedExample]]
Schedule = list[list[TokenizedExample]]  # a batch for each optimizer step

_CUT = "last_steps_cut"
_EXPLORED_ON_CPU = 8


def trainer_settings(settings: AgentPolicySettings) -> PolicySettings:
    shared = {*TrainingSettings.model_fields, "model", "max_length"}
    return PolicySettings(**settings.model_dump(include=shared))


def tokenize_episode(renderer: Renderer, episode: Episode) -> Demonstration:
    """Tokenize as many of an episode's first steps as fit, with the loss on the actions alone."""
    longest, low, high = None, 1, len(episode.turns)
    while low <= high:  # try the whole episode, then bisect
        count = high if high == len(episode.turns) else (low + high) // 2
        kept = replace(episode, turns=episode.turns[:count])
        reply = Reply(episode.origin, episode.prompt, as_messages(kept.turns)[:-1])
        try:
            example, is_cut = renderer.render(reply, cut=False), count < len(episode.turns)
            longest, low = (kept, replace(example, change=_CUT) if is_cut else example), count + 1
        except UnusableError as reason:
            if str(reason) != "over_max_length":
                raise
            high = count - 1
    if longest is None:
        raise UnusableError("over_max_length")
    return longest


@dataclass
class AgentTrainer:
    """Trains a policy on episodes, and records what it used and what it left out."""

    trainer: Trainer
    settings: AgentPolicySettings
    env_step: EnvStep | None = None
    minimize: Callable[[Sequence[str]], Sequence[str | None]] = list  # removes personal data
    segmenter: LanguageModel | None = None
    cloned: list[Demonstration] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # a reason, by row
    metrics: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # on whatever could not be trained

    def __post_init__(self) -> None:
        self._renderer = self.trainer.renderer(self.settings.max_length)

    def fit(self, episodes: Sequence[Episode]) -> list[str]:
        """Run all three stages, and return the levels of preference that had pairs."""
        self.clone(episodes)
        if pairs := self.collect_pairs(episodes):
            self.fit_preferences(pairs)
        stages = ", ".join(["cloning", *pairs])
        log.info(" ".join([f"agent_policy: trained by {stages}.", *self.notes]))
        return list(pairs)

    def clone(self, episodes: Sequence[Episode]) -> None:
        """Fine-tune on the demonstrations among the episodes (behaviour cloning)."""
        for episode in episodes:
            try:
                if not preferences.is_expert(episode, self.settings):
                    raise UnusableError("below_expert_reward")
                if len(self.cloned) == self.settings.max_episodes:
                    raise UnusableError("over_max_episodes")
                self.cloned.append(tokenize_episode(self._renderer, episode))
            except UnusableError as reason:
                self.left_out[episode.origin.id] = str(reason)
        if not self.cloned:
            counts = ", ".join(f"{n:,} {why}" for why, n in Counter(self.left_out.values()).items())
            raise InputError(
                f"agent_policy has no demonstration to clone ({counts or 'no episodes'})."
                " Check its sources, expert_reward and max_length."
            )
        self.trainer.fit_likelihood([example for _, example in self.cloned], "Training (cloning)")
        self.metrics["pairs.cloning"] = len(self.cloned)

    def collect_pairs(self, episodes: Sequence[Episode]) -> dict[str, TokenizedPairs]:
        """Return the pairs of each level that has any, from the logs and the clone's rollouts."""
        settings = self.settings
        logged = preferences.from_logs([expert for expert, _ in self.cloned], episodes, settings)
        by_level = {"trajectory": logged, "step": [], "group": []}
        if self.env_step:
            limit = _EXPLORED_ON_CPU if self.trainer.device.type == "cpu" else None
            uncut = [d for d in self.cloned if d[1].change != _CUT][: settings.explored or limit]
            experts = [expert for expert, _ in uncut]
            explorer = Explorer(self.trainer, self.env_step, settings, self.trainer.seed)
            for level in dict.fromkeys(settings.levels):
                if level == "group":
                    by_level[level] += preferences.from_groups(explorer, self._groups(uncut))
                else:
                    by_level[level] += preferences.from_rollouts(explorer, experts, level != "step")
            self.metrics["environment_steps"] = explorer.calls
            self.metrics["environment_faults"] = explorer.faults
        tokenized = {level: self._tokenize_pairs(by_level[level]) for level in settings.levels}
        for level, pairs in tokenized.items():
            self.metrics[f"pairs.{level}"] = len(pairs)
            if not pairs:
                self.notes.append(f"No {level} pairs: {self._why_no_pairs(level)}.")
        return {level: pairs for level, pairs in tokenized.items() if pairs}

    def fit_preferences(self, pairs: Mapping[str, TokenizedPairs]) -> None:
        """Train with a cloning batch and a batch of each level's pairs in every optimizer step."""
        settings, trainer, size = self.settings, self.trainer, self.settings.batch_size
        count = settings.steps or max(3, *(ceil(len(pool) / size) for pool in pairs.values()))
        pools = {"cloning": [example for _, example in self.cloned]}
        pools |= {level: [example for _, example in pairs[level]] for level in pairs}
        schedule = {
            level: shuffled_batches(pool, size, count, trainer.seed)
            for level, pool in pools.items()
        }
        if settings.curriculum and "group" in pairs:
            schedule["group"] = self._curriculum_batches(pairs["group"], count)
        steps = [{level: schedule[level][i] for level in schedule} for i in range(count)]
        used = list({id(e): e for step in steps for level in pairs for e in step[level]}.values())
        sequences = [[sequences_of(examples) for examples in step.values()] for step in steps]
        tokens = [sum(map(distinct_tokens, step)) for step in sequences]
        rate = settings.preference_rate or settings.learning_rate / 5
        training = trainer.settings.model_copy(update={"learning_rate": rate})
        cache_key = ["levels", settings.beta, rate, list(map(digest, sequences))]
        with trainer.phase(cache_key, used, lambda: sum(tokens)) as (file, finished):
            reference = trainer.reference([] if finished else used)
            batches = []
            for step, step_tokens in zip(steps, tokens, strict=True):
                ids = [step["cloning"][0].raw.origin.id]
                batches.append(Batch(partial(self.losses, reference, step), ids, step_tokens))
            label = "Training (preferences)"
            trainer.losses += train(trainer.tuned, batches, training, trainer.report, file, label)

    def losses(
        self, reference: Reference, step: Mapping[str, Sequence[TokenizedExample]]
    ) -> Iterator[Tensor]:
        """Yield one optimizer step's losses, scaled to add up to the sum of each level's mean."""
        for level, batch in step.items():
            for examples, log_probs in self.trainer.score_groups(prefix_groups(batch)):
                if level == "cloning":  # summed over tokens like the others, or they undo it
                    yield likelihood_loss(log_probs, 1) / len(batch)
                else:
                    yield dpo_loss(log_probs, reference(examples), self.settings.beta) / len(batch)

    def _groups(self, demonstrations: Sequence[Demonstration]) -> list[Group]:
        settings, experts = self.settings, [expert for expert, _ in demonstrations]
        if settings.segmentation == "entropy" and demonstrations:
            sides = [example.sides[0] for _, example in demonstrations]
            entropies = [
                np.concatenate([segmentation.action_entropies(self.trainer, s) for s in side])
                for side in sides
            ]
            cuts = segmentation.by_entropy(entropies)
        elif self.segmenter:
            cuts = [segmentation.by_model(self.segmenter, expert) for expert in experts]
        else:
            lengths = [len(expert.turns) for expert in experts]
            cuts = [segmentation.evenly(n, settings.groups, settings.group_steps) for n in lengths]
        return [
            (expert, start, end)
            for expert, starts in zip(experts, cuts, strict=True)
            for start, end in segmentation.spans(starts, len(expert.turns))
        ]

    def _curriculum_batches(self, pairs: TokenizedPairs, steps: int) -> Schedule:
        """Return a batch of group pairs for each step, in three equally long phases."""
        lengths = [preference.end - preference.start for preference, _ in pairs]
        buckets = curriculum.assign_buckets(lengths, [preference.gap for preference, _ in pairs])
        for (length, difficulty), count in sorted(Counter(buckets).items()):
            self.metrics[f"bucket.{length + 1}_{difficulty + 1}"] = count
        pools, empty = curriculum.phases(buckets)
        for n in empty:
            self.notes.append(f"The curriculum's phase {n} has no pairs, and takes the next one's.")
        counts, batches = Counter(3 * step // steps for step in range(steps)), []
        for phase, pool in enumerate(pools):
            examples, seed = [pairs[index][1] for index in pool], self.trainer.seed + phase
            batches += shuffled_batches(examples, self.settings.batch_size, counts[phase], seed)
        return batches

    def _tokenize_pairs(self, candidates: Sequence[Preference]) -> TokenizedPairs:
        pairs = []
        for preference in candidates:
            with suppress(UnusableError):
                example = self._renderer.render(self._as_pair(preference), cut=False)
                pairs.append((preference, example))
        return pairs

    def _as_pair(self, preference: Preference) -> Pair:
        expert, logged = preference.expert, preference.logged
        chosen = as_messages(expert.turns[preference.start : preference.end])[:-1]
        if logged:
            origin = replace(expert.origin, voters=expert.origin.voters + logged.origin.voters)
            rejected = as_messages(tokenize_episode(self._renderer, logged)[0].turns)[:-1]
            return Pair(origin, expert.prompt, chosen, rejected, logged.prompt)
        # A rollout's actions and observations have been through no data stage.
        texts = self.minimize([text for turn in preference.rejected for text in turn[:2]])
        if not texts or None in texts:
            raise UnusableError("no_usable_sample")
        turns = [Turn(str(a), str(b)) for a, b in zip(texts[::2], texts[1::2], strict=True)]
        prompt = expert.prompt + as_messages(expert.turns[: preference.start])
        return Pair(replace(expert.origin, generated=True), prompt, chosen, as_messages(turns)[:-1])

    def _why_no_pairs(self, level: str) -> str:
        if self.env_step:
            return "no rollout that fits max_length did worse than its demonstration"
        if level == "trajectory":
            return f"no demonstration shares its {self.settings.same_task} with a worse episode"
        return "they take rollouts, and there is no environment"
