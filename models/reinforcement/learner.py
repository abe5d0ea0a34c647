"""PPO and GRPO as batches for the one training loop: sample, reward, weigh, and step."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import torch
from torch import Tensor

from headwater.errors import InputError
from headwater.hashing import digest
from headwater.models.experts import has_experts, watching_routes
from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.packing import distinct_tokens
from headwater.models.policy.sampling import Request, Sampling
from headwater.models.policy.scoring import Reading
from headwater.models.reinforcement.chart import TRANSPORT, Chart
from headwater.models.reinforcement.divergences import kl_estimates, penalties
from headwater.models.reinforcement.objectives import (
    Critic,
    clipped_losses,
    generalized_advantages,
    group_advantages,
    ties,
)
from headwater.models.reinforcement.rewards import Reward, Unscored
from headwater.models.reinforcement.rollouts import Rollout, deal_out, gathered, passes
from headwater.models.reinforcement.routing import (
    HISTORY,
    relative_rewards,
    routing_statistics,
    smooth_rewards,
)
from headwater.models.reinforcement.wasserstein import Geometry
from headwater.models.training import Batch, Report, train
from headwater.models.tuning import set_back, trainable
from headwater.progress import log
from headwater.records.examples import Example
from headwater.settings.training import PolicySettings

Algorithm = Literal["ppo", "grpo"]
# Whether each text holds an identifier that its lesson's prompt does not.
Leaks = Callable[[Sequence[Example], Sequence[str]], Sequence[bool]]


def no_leaks(_: Sequence[Example], texts: Sequence[str]) -> list[bool]:
    return [False] * len(texts)


class Reinforcement:
    """The reference is the policy as it stands now. Nothing that is sampled is stored."""

    def __init__(
        self,
        algorithm: Algorithm,
        policy: CausalModel,
        tuned: Any,
        rounds: Sequence[Sequence[Example]],
        reward: Reward,
        settings: PolicySettings,
        seed: int,
        leaks: Leaks = no_leaks,
        quiet: bool = False,
    ) -> None:
        self.policy, self.settings, self._tuned, self._rounds = policy, settings, tuned, rounds
        self._algorithm, self._reward, self._leaks, self._seed = algorithm, reward, leaks, seed
        self._weights, self._renderer = trainable(tuned), policy.renderer(settings.max_length)
        self._start = {name: weight.detach().clone() for name, weight in self._weights.items()}
        self._updates, self._beta = (
            settings.updates or 1 + (algorithm == "ppo"),
            settings.beta or 0.05,
        )
        self._is_routed = bool(settings.expert_count) and has_experts(tuned)
        self._warned = {"tied"} if quiet else set()
        self.rollouts: list[Rollout] = []
        self.chart = Chart(len(rounds), settings.expert_count or 0)
        self.critic = self.geometry = None
        if algorithm == "ppo":
            width = policy.model.get_output_embeddings().weight.shape[1]
            self.critic = Critic(width, policy.device)
        if settings.regularizer == "wasserstein":
            embeddings = policy.model.get_input_embeddings().weight
            self.geometry = Geometry(embeddings, settings.wasserstein)

    def train(
        self,
        report: Report,
        file: Path | None = None,
        until: Callable[[int], bool] = lambda _: False,
    ) -> list[float]:
        batches = [
            Batch(
                partial(self.losses, round_, update),
                [lesson.origin.id for lesson in lessons],
                len(lessons),
                ends_round=update + 1 == self._updates,
            )
            for round_, lessons in enumerate(self._rounds)
            for update in range(self._updates)
        ]

        def charted(metrics: dict[str, float], step: int) -> None:
            round_, update = divmod(step - 1, self._updates)
            report(metrics if update else metrics | self.chart.row(round_), step)

        memory = {"chart": self.chart.values} | (
            {"critic": self.critic.moments} if self.critic else {}
        )
        task = f"Training ({self._algorithm})"
        return train(self._tuned, batches, self.settings, charted, file, task, until, memory)

    def losses(self, round_: int, update: int) -> Iterator[Tensor]:
        """They add up to the mean over the tokens that are not masked, times the prompts."""
        if not update:
            self.rollouts = self.sample(round_)
        live = [own for own in self.rollouts if not own.masked]
        # Advantages that need the policy's own states or routes take a pass before the real one.
        surveys = bool(self.critic or self._is_routed)
        if live and not update:
            with torch.no_grad():
                for own in passes(self.policy, live) if surveys else ():
                    self._first_reading(own)
                self._weigh(round_, live)
        tokens = sum(own.length for own in live)
        for own in passes(self.policy, live):
            log_probs = (self.read if update or surveys else self._first_reading)(own).log_probs
            # PPO has its penalties in its advantages.
            pull = gathered(own, "penalties") * (0.0 if self.critic else self._beta)
            old, advantages = gathered(own, "old"), gathered(own, "advantages")
            losses = clipped_losses(log_probs, old, advantages, pull, self.settings.clip)
            yield losses * len(self._rounds[round_]) / tokens
        if live and not update:
            self._chart_drift(round_, live)

    def sample(self, round_: int) -> list[Rollout]:
        """Group after group."""
        settings, policy = self.settings, self.policy
        lessons, requests = list[Example](), list[Request]()
        for lesson in self._rounds[round_]:
            prompt = self._renderer.prompt(
                lesson.prompt, settings.max_new_tokens, lesson.origin.tools
            )
            seeds = (digest([self._seed, round_, n]) for n in range(settings.samples))
            requests += [Request(prompt, int(seed[:15], 16)) for seed in seeds]
            lessons += [lesson] * settings.samples
        samples = policy.sample_afresh(
            requests, Sampling(settings.max_new_tokens, settings.temperature)
        )
        texts = [sample.text for sample in samples]
        scores, leaks = self._reward.score(lessons, texts), self._leaks(lessons, texts)
        rollouts = [
            Rollout(
                sample.side,
                math.nan if isinstance(score, Unscored) else score,
                isinstance(score, Unscored)
                or leak
                or (settings.mask_unfinished and not sample.stopped),
            )
            for sample, score, leak in zip(samples, scores, leaks, strict=True)
        ]
        faults = [(o, s) for o, s in zip(lessons, scores, strict=True) if isinstance(s, Unscored)]
        rewards = self._rewards(rollouts)
        self.chart.note(
            round_,
            {
                "tokens": distinct_tokens(own.side for own in rollouts) * self._updates,
                "samples": len(samples),
                "unscored": len(faults),
                "leaking": sum(leaks),
                "reward": rewards.nanmean(),
                "tied": ties(rewards).float().mean(),
                "length": fmean(own.length for own in rollouts),
                "stop_rate": fmean(sample.stopped for sample in samples),
            },
        )
        self._complain(faults, rollouts, bool(ties(rewards).all()))
        return rollouts

    def read(self, rollouts: Sequence[Rollout], whole: bool = False) -> Reading:
        with self.policy.precision():
            sides = [own.side for own in rollouts]
            return self.policy.scorer.read(sides, self.settings.temperature, whole)

    def routing_rewards(self, round_: int, statistics: Tensor) -> Tensor:
        """[rollouts], from their [rollouts, 2]."""
        settings = self.settings
        if settings.routing_reward == "smooth":
            progress = round_ / max(1, len(self._rounds) - 1)
            return smooth_rewards(statistics, progress, settings.routing_weight)
        history = self.chart.columns(["routing_entropy", "routing_imbalance"])[:round_]
        recent = history[-math.ceil(HISTORY / len(statistics)) :].to(statistics)
        weight = settings.routing_weight * (settings.routing_reward == "relative")
        return relative_rewards(statistics, recent, weight)

    def compare(self, task: Tensor, rewards: Tensor) -> Tensor:
        """Where the task ties, standardizing would blow a hair's difference in routing up to 1."""
        gaps = (rewards - rewards.nanmean(1, keepdim=True)).nan_to_num()
        return torch.where(ties(task)[:, None], gaps, group_advantages(rewards))

    def _first_reading(self, own: Sequence[Rollout]) -> Reading:
        """Notes what the reference, and the policy that drew them, make of each token."""
        name, whole = self.settings.regularizer, self.geometry is not None
        if name != "none":
            with set_back(self._weights, self._start):
                reference = self.read(own, whole)
            deal_out(own, "reference", reference.log_probs)
        with watching_routes(self._tuned) as routes:
            reading = self.read(own, whole)
        deal_out(own, "old", old := reading.log_probs.detach())
        deal_out(own, "states", reading.states)
        if self._is_routed:
            deal_out(own, "routes", torch.stack(routes)[:, reading.rows], dim=1)
        if self.geometry:
            found = self.geometry(reading.distributions, reference.distributions, reading.tokens)
            deal_out(own, "transport", torch.stack([found.distances, found.errors, found.moved], 1))
            deal_out(own, "penalties", found.penalties)
        elif name == "none":
            deal_out(own, "penalties", torch.zeros_like(old))
        else:
            deal_out(own, "penalties", penalties(name, old, reference.log_probs))
        return reading

    def _chart_drift(self, round_: int, live: Sequence[Rollout]) -> None:
        found = {"entropy": -(old := gathered(live, "old")).mean()}
        if self.settings.regularizer != "none":
            found["divergence"] = kl_estimates(old, gathered(live, "reference")).mean()
        if self.geometry:
            found |= dict(zip(TRANSPORT, gathered(live, "transport").mean(0), strict=True))
        self.chart.note(round_, found)

    def _weigh(self, round_: int, live: Sequence[Rollout]) -> None:
        """Give each token its advantage."""
        task = self._rewards(self.rollouts)
        rewards = task.clone()
        is_live = torch.tensor([not own.masked for own in self.rollouts]).view_as(rewards)
        if self._is_routed:
            statistics = torch.stack([routing_statistics(own.routes) for own in live]).cpu()
            bonus = self.routing_rewards(round_, statistics)
            # A masked reply has no routes, and must not gain or lose by that.
            rewards[is_live] += bonus - bonus.mean()
            loads = torch.cat([own.routes for own in live], 1).mean((0, 1))
            entropy, imbalance = statistics.mean(0)
            self.chart.note(
                round_,
                {"routing_entropy": entropy, "routing_imbalance": imbalance}
                | {"routing_reward": bonus.mean()}
                | {f"load.expert_{at}": load for at, load in enumerate(loads, start=1)},
            )
        if not self.critic:
            for own, advantage in zip(
                live, self.compare(task, rewards)[is_live].tolist(), strict=True
            ):
                own.advantages = torch.full([own.length], advantage, device=self.policy.device)
            return
        states = gathered(live, "states")
        values, finals = self.critic.values(states), (rewards - rewards.nanmean())[is_live]
        each = values.split([own.length for own in live])
        for own, expected, final in zip(live, each, finals.tolist(), strict=True):
            earned = -self._beta * own.penalties
            earned[-1] += final
            own.advantages = generalized_advantages(earned, expected)
        advantages = gathered(live, "advantages")
        self.critic.fit(states, advantages + values)
        whitened = (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-4)
        deal_out(live, "advantages", whitened)

    def _rewards(self, rollouts: Sequence[Rollout]) -> Tensor:
        """[groups, samples]"""
        rewards = torch.tensor([own.reward for own in rollouts], dtype=torch.float64)
        return rewards.view(-1, self.settings.samples)

    def _complain(
        self, faults: Sequence[tuple[Example, Unscored]], rollouts: Sequence[Rollout], tied: bool
    ) -> None:
        if faults:
            lesson, fault = faults[0]
            what = f"{fault.reason}, on a reply to the row {lesson.origin.id}"
            if 2 * self.chart.total("unscored") > self.chart.total("samples"):
                raise InputError(
                    f"Over half of the samples have no reward: {what}. Correct policy.reward;"
                    " HEADWATER_DEBUG=1 shows a function's tracebacks."
                )
            self._warn(fault.reason, f"{what}. Such samples are left out, and counted.")
        if all(own.masked for own in rollouts):
            self._warn(
                "masked",
                "Every sample of a step is masked, so that step changes nothing. With"
                " policy.mask_unfinished, raise policy.max_new_tokens.",
            )
        elif tied:
            self._warn(
                "tied", "The rewards tie in every group of a step, so they teach it nothing."
            )

    def _warn(self, kind: str, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            log.warning(f"{self._algorithm}: {message}")
