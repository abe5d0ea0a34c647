"""A policy in training. Each fit is one phase, held to the weights that it starts from."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from headwater.hashing import digest
from headwater.models.hub import ModelFiles
from headwater.models.layers import stack_of
from headwater.models.loading import load_model
from headwater.models.policy.causal_model import KIND, CausalModel
from headwater.models.policy.losses import dpo_loss, ipo_loss, kto_loss, likelihood_loss, simpo_loss
from headwater.models.policy.packing import (
    PACK_ROWS,
    PrefixGroup,
    distinct_tokens,
    families,
    fill,
    sides_of,
)
from headwater.models.policy.rendering import TokenizedExample, TokenizedSequence
from headwater.models.replicas import share
from headwater.models.training import Batch, Report, train
from headwater.models.tuning import make_trainable, tensors_of
from headwater.models.weights import version_of_weights
from headwater.records.examples import Origin, Reply
from headwater.settings.training import PolicySettings
from headwater.storage.cache import Cache
from headwater.storage.intermediates import Intermediates, phase_in

# The losses of some examples, from their live scores.
Loss = Callable[[Sequence[TokenizedExample], Tensor], Tensor]
Step = list[PrefixGroup]
# Their scores under the weights that the phase started from.
Reference = Callable[[Sequence[TokenizedExample]], Tensor]

# These choose a phase's examples, or have no bearing on its result.
_BESIDE_A_PHASE = {"model", "recipe", "max_pairs", "shards", "merge", "checkpoint_seconds"}


class Trainer(CausalModel):
    def __init__(
        self,
        files: ModelFiles,
        device: torch.device,
        cache: Cache,
        settings: PolicySettings,
        seed: int,
        report: Report = lambda *_: None,
        parts: Intermediates | None = None,
    ) -> None:
        super().__init__(files, device, cache)
        self.settings, self.seed, self._report, self._parts = settings, seed, report, parts
        if settings.precision != "auto":
            self.dtype = getattr(torch, settings.precision)
        self._stored_as = torch.float32 if settings.weights == "all" else self.dtype
        self.version = None if self._stored_as == self.dtype else "the base, under autocast"
        self.losses: list[float] = []
        self.consumed: list[TokenizedExample] = []
        self.tokens = 0  # computed in training, counting a shared prefix once

    @cached_property
    def model(self) -> Any:
        return load_model(self.files, KIND, self.device, self._stored_as)

    @cached_property
    def tuned(self) -> Any:
        """The same layers, made trainable only once the first reference scores are known."""
        return make_trainable(
            self.model, KIND, self.settings, self.seed, self.settings.expert_count
        )

    @cached_property
    def frozen_layers(self) -> int:  # type: ignore[override]
        _, layers = stack_of(self.model)
        return max(0, len(layers) - (self.settings.layers or len(layers)))

    def unload(self) -> None:
        """Its weights exist nowhere else, so they stay."""

    def note(self, metrics: dict[str, float]) -> None:
        """Chart something beside the loss."""
        self.report(metrics, 0)

    def fit_likelihood(self, examples: Sequence[TokenizedExample], task: str) -> None:
        def loss_for(step: Step, _: Reference) -> Loss:
            length = fmean(sum(e.sides[0].scored) for family in step for e in family)
            return lambda _, scores: likelihood_loss(scores, length)

        self._fit("likelihood", examples, self._steps(examples), [], loss_for, task)

    def fit_pairs(
        self, examples: Sequence[TokenizedExample], task: str, likelihood_weight: float = 0.0
    ) -> None:
        settings = self.settings
        beta = settings.beta or (2.0 if settings.loss == "simpo" else 0.1)

        def loss(reference: Reference, own: Sequence[TokenizedExample], scores: Tensor) -> Tensor:
            lengths = scores.new_tensor([[sum(side.scored) for side in e.sides] for e in own])
            if settings.loss == "simpo":
                losses = simpo_loss(scores, lengths, beta, settings.gamma)
            elif settings.loss == "ipo":
                losses = ipo_loss(scores, reference(own), lengths, beta)
            else:
                losses = dpo_loss(scores, reference(own), beta)
            return losses - likelihood_weight * scores[:, 0] / lengths[:, 0]

        self._fit(
            ["pairs", likelihood_weight],
            examples,
            self._steps(examples),
            examples if settings.loss != "simpo" else [],
            lambda _, reference: partial(loss, reference),
            task,
        )

    def fit_verdicts(self, examples: Sequence[TokenizedExample], task: str) -> None:
        """KTO. A step's divergence is estimated on its prompts, each with another's reply."""
        settings, steps = self.settings, self._steps(examples)
        crossed = {
            id(step): _crossed(step, self.renderer(settings.max_length).max_length)
            for step in steps
        }

        def loss_for(step: Step, reference: Reference) -> Loss:
            with torch.no_grad():
                packs = self.scored(families(crossed[id(step)]))
                divergence = torch.cat([s - reference(own) for own, s in packs]).mean().clamp(min=0)

            def loss(own: Sequence[TokenizedExample], scores: Tensor) -> Tensor:
                good = scores.new_tensor(list(map(_is_good, own))).bool()
                beta = settings.beta or 0.1
                return kto_loss(scores, reference(own), good, divergence, beta, settings.bad_weight)

            return loss

        referenced = [*examples, *(e for own in crossed.values() for e in own)]
        verdicts = [_is_good(e) for step in steps for family in step for e in family]
        self._fit(["verdicts", verdicts], examples, steps, referenced, loss_for, task)

    def _fit(
        self,
        objective: Any,
        examples: Sequence[TokenizedExample],
        steps: list[Step],
        referenced: Sequence[TokenizedExample],
        loss_for: Callable[[Step, Reference], Loss],
        task: str,
    ) -> None:
        """`objective` is whatever the losses depend on, besides the settings and the tokens."""

        def losses(step: Step) -> Iterator[Tensor]:
            loss = loss_for(step, reference)
            yield from (loss(own, scores) for own, scores in self.scored(step, share))

        batches = [
            Batch(
                partial(losses, step),
                [example.lesson.origin.id for family in step for example in family],
                distinct_tokens(side for family in step for side in sides_of(family)),
            )
            for step in steps
        ]
        tokens = sum(batch.tokens for batch in batches)
        content = [digest(list(map(sides_of, step))) for step in steps]
        with self.phase([objective, content], examples, lambda: tokens) as (file, finished):
            if not finished:
                reference = self.reference(referenced)
                _ = self.scorer  # its probes come first
            self.losses += train(self.tuned, batches, self.settings, self.report, file, task)

    @contextmanager
    def phase(
        self, content: Any, examples: Sequence[TokenizedExample], tokens: Callable[[], int]
    ) -> Iterator[tuple[Path | None, bool]]:
        """As `Intermediates.phase`. `content` is what it depends on, besides settings and weights."""
        settings = self.settings.model_dump(exclude=_BESIDE_A_PHASE)
        recipe = self._recipe("phase", self.version, settings, self.seed, content)
        with phase_in(self._parts, recipe, tokens) as state:
            yield state
        self.consumed += examples
        self.tokens += tokens()
        self.version = version_of_weights(tensors_of(self.tuned))

    def report(self, metrics: dict[str, float], step: int) -> None:
        """`step` counts within the phase."""
        self._report(metrics, len(self.losses) + step)

    def scored(
        self, step: Step, among: Callable[[Iterable[Step]], Iterator[Step]] = iter
    ) -> Iterator[tuple[list[TokenizedExample], Tensor]]:
        for together in among(fill(step, PACK_ROWS[self.device.type])):
            yield [e for family in together for e in family], self.live_log_probs(together)

    def reference(self, examples: Sequence[TokenizedExample]) -> Reference:
        scores = self.log_probs(examples, "Scoring with the reference").to(self.device)
        row_of = {id(example): row for row, example in enumerate(examples)}
        return lambda own: scores[[row_of[id(example)] for example in own]]

    def _steps(self, examples: Sequence[TokenizedExample]) -> list[Step]:
        steps: list[Step] = []
        for epoch in range(self.settings.epochs):
            step: Step = []
            for family in sorted(
                families(examples), key=lambda f: digest([self.seed, epoch, sides_of(f)])
            ):
                step.append(family)
                if sum(map(len, step)) >= self.settings.batch_size:
                    steps.append(step)
                    step = []
            steps += [step] * bool(step)
        return steps


def _is_good(example: TokenizedExample) -> bool:
    return isinstance(example.lesson, Reply) and bool(example.lesson.good)


def _crossed(step: Step, limit: int) -> list[TokenizedExample]:
    examples = [example for family in step for example in family]
    crossed = []
    for example, other in zip(examples, [examples[-1], *examples[:-1]], strict=True):
        [own], [theirs] = example.sides, other.sides
        prompt, start = own.tokens[: own.scored.index(True)], theirs.scored.index(True)
        side = TokenizedSequence(
            (prompt + theirs.tokens[start:])[:limit],
            ((False,) * len(prompt) + theirs.scored[start:])[:limit],
        )
        voters = example.lesson.origin.voters + other.lesson.origin.voters
        origin = Origin(id=example.lesson.origin.id, voters=voters)
        crossed.append(TokenizedExample(Reply(origin, example.lesson.prompt, []), (side,)))
    return crossed
