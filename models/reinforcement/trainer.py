"""PPO and GRPO on the shared training loop: sample, reward, compute advantages, and step."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Literal

import torch
from torch import Tensor

from headwater.errors import InputError
from headwater.hashing import digest
from headwater.models.experts import has_experts, recording_routes
from headwater.models.policy.packing import distinct_tokens
from headwater.models.policy.sampling import Request, Sampling
from headwater.models.policy.scoring import TokenScores
from headwater.models.policy.trainable import TrainableModel
from headwater.models.policy.trainer import Trainer
from headwater.models.reinforcement import objectives, routing
from headwater.models.reinforcement.divergences import kl_estimates, penalties
from headwater.models.reinforcement.history import TRANSPORT, History
from headwater.models.reinforcement.rewards import Reward, Unscored
from headwater.models.reinforcement.rollouts import Rollout, gather, passes, scatter
from headwater.models.reinforcement.wasserstein import WassersteinPenalty
from headwater.models.training import Batch, Report, StopCondition, train
from headwater.models.tuning import swapped_weights, trainable_weights
from headwater.progress import log
from headwater.records.examples import Example
from headwater.settings.training import PolicySettings

_LEARNING_RATE = 2e-4  # unless it is set

Algorithm = Literal["ppo", "grpo"]
# Says whether each text holds an identifier that its example's prompt does not.
LeakDetector = Callable[[Sequence[Example], Sequence[str]], Sequence[bool]]


def no_leaks(_: Sequence[Example], texts: Sequence[str]) -> list[bool]:
    return [False] * len(texts)


class RLTrainer:
    """One run of PPO or GRPO. The reference is the policy at the start, and no sample is stored."""

    def __init__(
        self,
        algorithm: Algorithm,
        policy: Trainer | TrainableModel,
        rounds: Sequence[Sequence[Example]],
        reward: Reward,
        settings: PolicySettings,
        seed: int,
        leaks: LeakDetector = no_leaks,
        quiet: bool = False,
    ) -> None:
        self.policy, self.settings, self._rounds = policy, settings, rounds
        self._algorithm, self._reward, self._leaks, self._seed = algorithm, reward, leaks, seed
        self._weights = trainable_weights(policy.tuned)
        self._start = {name: weight.detach().clone() for name, weight in self._weights.items()}
        self._renderer = policy.renderer(settings.max_length)
        self._updates = settings.updates or (2 if algorithm == "ppo" else 1)
        self._beta = settings.beta or 0.05
        self._is_routed = bool(settings.expert_count) and has_experts(policy.tuned)
        self._warned = {"tied"} if quiet else set()
        self.rollouts: list[Rollout] = []
        self.history = History(len(rounds), settings.expert_count or 0)
        self.critic = self.wasserstein = None
        if algorithm == "ppo":
            width = policy.model.get_output_embeddings().weight.shape[1]
            self.critic = objectives.Critic(width, policy.device)
        if settings.regularizer == "wasserstein":
            embeddings = policy.model.get_input_embeddings().weight
            self.wasserstein = WassersteinPenalty(embeddings, settings.wasserstein)

    def train(
        self, report: Report, file: Path | None = None, until: StopCondition = lambda _: False
    ) -> list[float]:
        batches = []
        for round_, examples in enumerate(self._rounds):
            ids = [example.origin.id for example in examples]
            for update in range(self._updates):
                losses = partial(self.losses, round_, update)
                batches.append(Batch(losses, ids, len(ids), ends_round=update + 1 == self._updates))

        def report_round(metrics: dict[str, float], step: int) -> None:
            round_, update = divmod(step - 1, self._updates)
            report(metrics if update else metrics | self.history.row(round_), step)

        memory = {"chart": self.history.values}
        if self.critic:
            memory["critic"] = self.critic.moments
        model, task = self.policy.tuned, f"Training ({self._algorithm})"
        rate = self.settings.learning_rate or _LEARNING_RATE
        training = self.settings.model_copy(update={"learning_rate": rate})
        return train(model, batches, training, report_round, file, task, until, memory)

    def losses(self, round_: int, update: int) -> Iterator[Tensor]:
        """Yield losses that sum to the mean over unmasked tokens, times the number of prompts."""
        if update == 0:
            self.rollouts = self.sample(round_)
        if not (unmasked := [rollout for rollout in self.rollouts if not rollout.masked]):
            return
        # Advantages that depend on the policy's states or routes need a pass of their own.
        needs_extra_pass = bool(self.critic or self._is_routed)
        if update == 0:
            with torch.no_grad():
                for batch in passes(self.policy, unmasked) if needs_extra_pass else ():
                    self._first_forward(batch)
                self._set_advantages(round_, unmasked)
        forward = self.forward if update or needs_extra_pass else self._first_forward
        beta = 0.0 if self.critic else self._beta  # PPO has its penalties in its advantages
        tokens, weight = sum(rollout.length for rollout in unmasked), self.settings.routing_weight
        for batch in passes(self.policy, unmasked):
            with recording_routes(self.policy.tuned) as routes:
                scores = forward(batch)
            old, advantages = gather(batch, "old"), gather(batch, "advantages")
            penalty = gather(batch, "penalties") * beta
            clip = self.settings.clip
            losses = objectives.clipped_losses(scores.log_probs, old, advantages, penalty, clip)
            if self._is_routed and self.settings.routing_reward == "loss":
                lengths = [rollout.length for rollout in batch]
                by_token = torch.stack(routes)[:, scores.rows]
                losses = losses + routing.balance_losses(by_token, lengths, weight)
            yield losses * len(self._rounds[round_]) / tokens
        if update == 0:
            self._record_drift(round_, unmasked)

    def sample(self, round_: int) -> list[Rollout]:
        """Sample and reward `settings.samples` consecutive replies to each prompt of the round."""
        settings, limit = self.settings, self.settings.max_new_tokens
        seeds = [digest([self._seed, round_, n]) for n in range(settings.samples)]
        examples, requests = list[Example](), list[Request]()
        for example in self._rounds[round_]:
            prompt = self._renderer.prompt(example.prompt, limit, example.origin.tools)
            requests += [Request(prompt, int(seed[:15], 16)) for seed in seeds]
            examples += [example] * settings.samples
        samples = self.policy.sample_uncached(requests, Sampling(limit, settings.temperature))
        texts = [sample.text for sample in samples]
        scores, leaks = self._reward.score(examples, texts), self._leaks(examples, texts)
        rollouts, unscored = [], []
        for example, sample, score, leak in zip(examples, samples, scores, leaks, strict=True):
            if isinstance(score, Unscored):
                unscored.append((example, score))
                rollouts.append(Rollout(sample.sequence, math.nan, masked=True))
            else:
                masked = leak or (settings.mask_unfinished and not sample.stopped)
                rollouts.append(Rollout(sample.sequence, score, masked))
        rewards = self._rewards(rollouts)
        tied = objectives.ties(rewards)
        metrics: dict[str, float | Tensor] = {
            "tokens": distinct_tokens(sample.sequence for sample in samples) * self._updates,
            "samples": len(samples),
            "unscored": len(unscored),
            "leaking": sum(leaks),
            "reward": rewards.nanmean(),
            "tied": tied.float().mean(),
            "length": fmean(rollout.length for rollout in rollouts),
            "stop_rate": fmean(sample.stopped for sample in samples),
        }
        self.history.record(round_, metrics)
        self._check_round(unscored, rollouts, bool(tied.all()))
        return rollouts

    def forward(self, rollouts: Sequence[Rollout], whole: bool = False) -> TokenScores:
        with self.policy.precision():
            sequences = [rollout.sequence for rollout in rollouts]
            return self.policy.scorer.read(sequences, self.settings.temperature, whole)

    def routing_rewards(self, round_: int, statistics: Tensor) -> Tensor:
        """Return each rollout's routing reward, from [rollouts, 2] routing statistics."""
        variant, weight = self.settings.routing_reward, self.settings.routing_weight
        if variant == "smooth":
            progress = round_ / max(1, len(self._rounds) - 1)
            return routing.smooth_rewards(statistics, progress, weight)
        earlier = self.history.columns(["routing_entropy", "routing_imbalance"])[:round_]
        recent = earlier[-math.ceil(routing.HISTORY / len(statistics)) :].to(statistics)
        return routing.relative_rewards(
            statistics, recent, weight if variant == "relative" else 0.0
        )

    def grpo_advantages(self, task_rewards: Tensor, rewards: Tensor) -> Tensor:
        """Standardize each group's rewards, or only centre them if all its replies failed alike.

        There, standardizing would teach the policy to write nonsense that routes well.
        """
        centred = (rewards - rewards.nanmean(1, keepdim=True)).nan_to_num()
        failed = objectives.ties(task_rewards) & (task_rewards.nanmean(1) <= 0)
        return torch.where(failed[:, None], centred, objectives.group_advantages(rewards))

    def _first_forward(self, batch: Sequence[Rollout]) -> TokenScores:
        """Run the policy and the reference, and store their per-token results on the rollouts."""
        regularizer, whole = self.settings.regularizer, self.wasserstein is not None
        if regularizer != "none":
            with swapped_weights(self._weights, self._start):
                reference = self.forward(batch, whole)
            scatter(batch, "reference", reference.log_probs)
        with recording_routes(self.policy.tuned) as routes:
            scores = self.forward(batch, whole)
        scatter(batch, "old", old := scores.log_probs.detach())
        scatter(batch, "states", scores.states)
        if self._is_routed:
            scatter(batch, "routes", torch.stack(routes)[:, scores.rows], dim=1)
        if self.wasserstein:
            plan = self.wasserstein(scores.distributions, reference.distributions, scores.tokens)
            scatter(batch, "transport", torch.stack([plan.distances, plan.errors, plan.moved], 1))
            scatter(batch, "penalties", plan.penalties)
        elif regularizer == "none":
            scatter(batch, "penalties", torch.zeros_like(old))
        else:
            scatter(batch, "penalties", penalties(regularizer, old, reference.log_probs))
        return scores

    def _record_drift(self, round_: int, unmasked: Sequence[Rollout]) -> None:
        old = gather(unmasked, "old")
        metrics = {"entropy": -old.mean()}
        if self.settings.regularizer != "none":
            metrics["divergence"] = kl_estimates(old, gather(unmasked, "reference")).mean()
        if self.wasserstein:
            metrics |= dict(zip(TRANSPORT, gather(unmasked, "transport").mean(0), strict=True))
        self.history.record(round_, metrics)

    def _set_advantages(self, round_: int, unmasked: Sequence[Rollout]) -> None:
        task_rewards = self._rewards(self.rollouts)
        rewards = task_rewards.clone()
        kept = torch.tensor([not rollout.masked for rollout in self.rollouts]).view_as(rewards)
        if self._is_routed:
            rewards[kept] += self._routing_bonus(round_, [rollout.routes for rollout in unmasked])
        if not self.critic:
            by_reply = self.grpo_advantages(task_rewards, rewards)[kept].tolist()
            for rollout, value in zip(unmasked, by_reply, strict=True):
                rollout.advantages = torch.full([rollout.length], value, device=self.policy.device)
            return
        states = gather(unmasked, "states")
        values, finals = self.critic.values(states), (rewards - rewards.nanmean())[kept].tolist()
        split_values = values.split([rollout.length for rollout in unmasked])
        for rollout, reply_values, final in zip(unmasked, split_values, finals, strict=True):
            token_rewards = -self._beta * rollout.penalties
            token_rewards[-1] += final
            rollout.advantages = objectives.generalized_advantages(token_rewards, reply_values)
        advantages = gather(unmasked, "advantages")
        self.critic.fit(states, advantages + values)
        whitened = (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-4)
        scatter(unmasked, "advantages", whitened)

    def _routing_bonus(self, round_: int, routes: list[Tensor]) -> Tensor:
        """Return routing rewards, centred so that a masked reply, which has none, is not behind."""
        statistics = torch.stack(list(map(routing.routing_statistics, routes))).cpu()
        bonus = self.routing_rewards(round_, statistics)
        loads = torch.cat(routes, 1).mean((0, 1))
        metrics = {f"load.expert_{number}": load for number, load in enumerate(loads, start=1)}
        metrics["routing_entropy"], metrics["routing_imbalance"] = statistics.mean(0)
        self.history.record(round_, metrics | {"routing_reward": bonus.mean()})
        return bonus - bonus.mean()

    def _rewards(self, rollouts: Sequence[Rollout]) -> Tensor:
        """Return the task's rewards as [groups, samples]."""
        rewards = torch.tensor([rollout.reward for rollout in rollouts], dtype=torch.float64)
        return rewards.view(-1, self.settings.samples)

    def _check_round(
        self, unscored: Sequence[tuple[Example, Unscored]], rollouts: Sequence[Rollout], tied: bool
    ) -> None:
        """Warn of a round that teaches little, and stop if most samples so far have no reward."""
        if unscored:
            example, failure = unscored[0]
            cause = f"{failure.reason}, on a reply to the row {example.origin.id}"
            if 2 * self.history.total("unscored") > self.history.total("samples"):
                raise InputError(
                    f"Over half of the samples have no reward: {cause}. Correct policy.reward;"
                    " HEADWATER_DEBUG=1 shows a function's tracebacks."
                )
            self._warn_once(failure.reason, f"{cause}. Such samples are left out, and counted.")
        if all(rollout.masked for rollout in rollouts):
            self._warn_once(
                "masked",
                "Every sample of a step is masked, so that step changes nothing. With"
                " policy.mask_unfinished, raise policy.max_new_tokens.",
            )
        elif tied:
            self._warn_once("tied", "The rewards tie in every group of a step, and teach nothing.")

    def _warn_once(self, kind: str, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            log.warning(f"{self._algorithm}: {message}")
