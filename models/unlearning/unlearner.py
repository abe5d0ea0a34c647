"""Make a model forget, on the one training loop, and stop before it does harm."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Literal

import torch
from torch import Tensor

from headwater.errors import InputError
from headwater.models.layers import states_after
from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.packing import distinct_tokens, sides_of
from headwater.models.policy.recall import recall
from headwater.models.policy.rendering import TokenizedExample
from headwater.models.policy.trainable import State, TrainableModel, batch_of, deal, mean_length
from headwater.models.training import Report, train
from headwater.models.tuning import has_adapter
from headwater.models.unlearning.losses import ascent_loss, npo_loss, simnpo_loss, steering_loss
from headwater.progress import log
from headwater.settings.training import TrainingSettings
from headwater.settings.unlearning import UnlearnedPolicySettings

Examples = Sequence[TokenizedExample]
Losses = Callable[[Examples], Iterator[Tensor]]
Stop = Literal["steps", "utility_floor", "holdout"]

WATCHED = 32  # examples of each set that decide when to stop
_TRIES = 3


@dataclass(frozen=True)
class Unlearning:
    stop: Stop
    metrics: dict[str, float]


def unlearn(
    pupil: TrainableModel,
    forget: Examples,
    retain: Examples,
    holdout: Examples,
    settings: UnlearnedPolicySettings,
    seed: int,
    report: Report = lambda *_: None,
    handicap: float = 0.0,
) -> Unlearning:
    """While utility is below its floor, steps train on `retain` alone.

    `handicap` is how much more loss `forget` has than `holdout` in a model that saw neither.
    """
    start = pupil.state()
    hands = [deal(own, settings.batch_size, settings.steps, seed) for own in (forget, retain)]
    forgetting, retaining = _objectives(pupil, start, hands[0], settings, seed)
    weight = settings.forget_weight or (0.125 if settings.method == "simnpo" else 1.0)

    tokens: list[int] = []

    def losses(to_forget: Examples, to_retain: Examples) -> Iterator[Tensor]:
        """The loop averages over both sets, and each is to be averaged over itself."""
        size = len(to_forget) + len(to_retain)
        share = settings.retain_weight * size / len(to_retain)
        if not (share and watch.is_below_floor):
            tokens.append(distinct_tokens(sides_of(to_forget)))
            yield from (own * (weight * size / len(to_forget)) for own in forgetting(to_forget))
        if share:
            tokens.append(distinct_tokens(sides_of(to_retain)))
            yield from (own * share for own in retaining(to_retain))

    batches = [batch_of([*f, *r], partial(losses, f, r)) for f, r in zip(*hands, strict=True)]
    rate = settings.learning_rate or (2e-4 if has_adapter(pupil.tuned) else 1e-5)
    holdout = holdout if settings.stop_at_holdout else []
    for _ in range(_TRIES):
        watch = _Watch(pupil, forget, retain, holdout, settings, report, handicap)
        how = TrainingSettings(learning_rate=rate, schedule="constant", warmup=0.1)
        train(pupil.tuned, batches, how, report, None, f"Unlearning ({settings.method})", watch)
        pupil.restore(watch.good or start)
        if watch.good:
            return Unlearning(
                watch.stop, watch.metrics | {"learning_rate": rate, "tokens": sum(tokens)}
            )
        rate /= 4
        log.info(f"Utility never came back to its floor. Starting again at a rate of {rate:g}.")
    raise InputError(
        "Unlearning breaks the utility floor from its first steps. Lower"
        " unlearned_policy.learning_rate or unlearned_policy.utility_floor."
    )


def handicap_of(base: CausalModel, forget: Examples, holdout: Examples) -> float:
    sides = ([example.sides[0] for example in own[:WATCHED]] for own in (forget, holdout))
    one, other = (
        fmean(r.loss for r in recall(base, own, "Scoring with the base model")) for own in sides
    )
    base.unload()
    return one - other


def _objectives(
    pupil: TrainableModel,
    start: State,
    hands: Sequence[Examples],
    settings: UnlearnedPolicySettings,
    seed: int,
) -> tuple[Losses, Losses]:
    if settings.method == "rmu":
        return _steering(pupil, start, hands[0], settings, seed)
    at_first: dict[int, Tensor] = {}

    def reference(own: Examples) -> Tensor:
        if missing := [example for example in own if id(example) not in at_first]:
            with pupil.as_it_was(start):
                for done, scores in pupil.packs(missing):
                    at_first.update(zip(map(id, done), scores[:, 0], strict=True))
        return torch.stack([at_first[id(example)] for example in own])

    def forgetting(examples: Examples) -> Iterator[Tensor]:
        if settings.method == "npo":
            reference(examples)  # before any graph is built on the live weights
        for own, scores in pupil.packs(examples):
            if settings.method == "npo":
                yield npo_loss(scores[:, 0], reference(own), settings.beta or 0.1)
            elif settings.method == "simnpo":
                lengths = scores.new_tensor([sum(e.sides[0].scored) for e in own])
                yield simnpo_loss(scores[:, 0], lengths, settings.beta or 4.5)
            else:
                yield ascent_loss(scores[:, 0], mean_length(examples))

    return forgetting, pupil.likelihood_losses


def _steering(
    pupil: TrainableModel,
    start: State,
    sample: Examples,
    settings: UnlearnedPolicySettings,
    seed: int,
) -> tuple[Losses, Losses]:
    """Send one layer's states towards a random vector, or hold them where they were."""
    lowest, highest = pupil.frozen_layers + 1, len(pupil.layers)
    number = settings.layer or lowest + (highest - lowest) // 4
    if not lowest <= number <= highest:
        raise InputError(
            f"rmu steers one of the layers that train, {lowest} to {highest}."
            " Correct unlearned_policy.layer."
        )

    def states(example: TokenizedExample) -> Tensor:
        tokens, scored = (torch.tensor(part, device=pupil.device) for part in example.sides[0])
        with pupil.precision():
            found = states_after(pupil.model, pupil.layers[number - 1], {"input_ids": tokens[None]})
        return found[:-1][scored[1:]]  # those that predict the answer

    with torch.no_grad():
        usual = torch.cat([states(example) for example in sample]).float()
    norm = usual.norm(dim=-1).median().item()
    direction = torch.rand(usual.shape[1], generator=torch.Generator().manual_seed(seed))
    target = (direction / direction.norm() * settings.steering * norm).to(pupil.device)

    def retaining(examples: Examples) -> Iterator[Tensor]:
        for example in examples:
            with pupil.as_it_was(start):
                before = states(example)
            yield steering_loss(states(example), before, norm)

    return (lambda own: (steering_loss(states(e), target, norm) for e in own)), retaining


class _Watch:
    """Ends the training, and keeps the last weights that were above the utility floor."""

    def __init__(
        self,
        pupil: TrainableModel,
        forget: Examples,
        retain: Examples,
        holdout: Examples,
        settings: UnlearnedPolicySettings,
        report: Report,
        handicap: float,
    ) -> None:
        self._pupil, self._settings, self._report, self._handicap = (
            pupil,
            settings,
            report,
            handicap,
        )
        self._forget, self._retain, self._holdout = (
            own[:WATCHED] for own in (forget, retain, holdout)
        )
        self._at_first = self._loss(self._retain)
        self.good: State | None = None
        self.stop: Stop = "steps"
        self.metrics = {"first_forget_loss": self._loss(self._forget)}

    @property
    def is_below_floor(self) -> bool:
        return self.stop == "utility_floor"

    def __call__(self, step: int) -> bool:
        if step % self._settings.check_every and step < self._settings.steps:
            return False
        utility = math.exp(self._at_first - self._loss(self._retain))
        if not utility >= self._settings.utility_floor:
            self._report({"utility": utility}, step)
            self.stop = "utility_floor"
            return step - self.metrics.get("steps", 0) >= self._settings.patience
        found = {"utility": utility, "forget_loss": self._loss(self._forget)}
        found |= {"holdout_loss": self._loss(self._holdout)} if self._holdout else {}
        self._report(found, step)
        self.good, self.metrics = self._pupil.state(), self.metrics | found | {"steps": step}
        is_level = found["forget_loss"] - self._handicap >= found.get("holdout_loss", math.inf)
        self.stop = "holdout" if is_level else "steps"
        return self.stop == "holdout"

    @torch.no_grad()
    def _loss(self, examples: Examples) -> float:
        return fmean(
            -score / sum(example.sides[0].scored)
            for own, scores in self._pupil.packs(examples)
            for example, score in zip(own, scores[:, 0].tolist(), strict=True)
        )
