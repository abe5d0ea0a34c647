"""Train a policy in phases. Each phase's reference is the weights that the phase starts from."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from headwater.hashing import digest
from headwater.models.hub import ModelFiles
from headwater.models.layers import layer_stack
from headwater.models.loading import gains_from_bfloat16, load_config, load_model
from headwater.models.policy.causal_model import KIND, CausalModel
from headwater.models.policy.losses import dpo_loss, ipo_loss, kto_loss, likelihood_loss, simpo_loss
from headwater.models.policy.packing import PrefixGroup, examples_of, prefix_groups, sequences_of
from headwater.models.policy.rendering import Examples, TokenizedExample, TokenizedSequence
from headwater.models.policy.trainable import batch_of, mean_length
from headwater.models.replicas import share
from headwater.models.training import Report, train
from headwater.models.tuning import make_trainable, tensors_of
from headwater.models.weights import version_of_weights
from headwater.records.examples import Origin, Reply
from headwater.settings.training import PolicySettings
from headwater.storage.cache import Cache
from headwater.storage.intermediates import Intermediates, phase_in

Step = list[PrefixGroup]  # the examples of one optimizer step
Loss = Callable[[Examples, Tensor], Tensor]  # each example's loss, from its live log-probabilities
Reference = Callable[[Examples], Tensor]  # log-probabilities under the phase's starting weights

# The default learning rate, and the width and number of steps beyond which it is lowered.
_RATE, _RATE_WIDTH, _RATE_STEPS = 6e-4, 576, 100
_SHARD_STEPS = 16  # a small shard takes smaller batches, to get this many steps
_MAX_BALANCE = 10  # the most that KTO weighs one kind of reply above the other, unasked
# These settings only choose a phase's examples, or have no bearing on its result.
_NOT_IN_FINGERPRINT = {"model", "recipe", "max_pairs", "shards", "merge", "checkpoint_seconds"}
_NOT_IN_FINGERPRINT |= {"max_unsupported", "period"}


class Trainer(CausalModel):
    """A base model in training. Each `fit_` method runs one stored, resumable phase."""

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
        super().__init__(files, device, cache, thinking=settings.thinking)
        self.settings, self.seed = settings, seed
        self._report, self._intermediates = report, parts
        if settings.precision != "auto":
            self.dtype = getattr(torch, settings.precision)
        elif device.type == "cpu" and settings.weights == "lora" and gains_from_bfloat16(files):
            self.dtype = torch.bfloat16
        self._weight_dtype = torch.float32 if settings.weights == "all" else self.dtype
        self.version = None if self._weight_dtype == self.dtype else "the base, under autocast"
        self.source_weights: Mapping[str, float] = {}
        self.is_shard = False  # whether it will be merged with others
        self.losses: list[float] = []
        self.consumed: list[TokenizedExample] = []
        self.tokens = 0  # computed in training, counting a shared prefix once
        self.reused_tokens = 0  # those of the phases that were stored already

    @cached_property
    def model(self) -> Any:
        return load_model(self.files, KIND, self.device, self._weight_dtype)

    @cached_property
    def tuned(self) -> Any:
        """The model made trainable, in place. The first reference scores are taken before this."""
        experts = self.settings.expert_count
        return make_trainable(self.model, KIND, self.settings, self.seed, experts)

    @cached_property
    def frozen_layers(self) -> int:  # type: ignore[override]
        _, layers = layer_stack(self.model)
        return max(0, len(layers) - (self.settings.layers or len(layers)))

    def unload(self) -> None:
        """Do nothing, since the trained weights exist nowhere else."""

    def fit_likelihood(self, examples: Examples, task: str) -> None:
        def loss_for(step: Step, _: Reference) -> Loss:
            length = mean_length(examples_of(step))
            return lambda _, scores: likelihood_loss(scores, length)

        self._fit("likelihood", examples, self.steps(examples), [], loss_for, task)

    def fit_pairs(self, examples: Examples, task: str, likelihood_weight: float = 0.0) -> None:
        """Train on pairs by DPO, IPO or SimPO, plus `likelihood_weight` times SFT on the chosen."""
        settings = self.settings
        beta = settings.beta or (2.0 if settings.loss == "simpo" else 0.1)

        def loss(reference: Reference, batch: Examples, scores: Tensor) -> Tensor:
            lengths = scores.new_tensor([example.lengths for example in batch])
            if settings.loss == "simpo":
                losses = simpo_loss(scores, lengths, beta, settings.gamma)
            elif settings.loss == "ipo":
                losses = ipo_loss(scores, reference(batch), lengths, beta)
            else:
                losses = dpo_loss(scores, reference(batch), beta)
            return losses - likelihood_weight * scores[:, 0] / lengths[:, 0]

        objective, steps = ["pairs", likelihood_weight], self.steps(examples)
        referenced = [] if settings.loss == "simpo" else examples
        self._fit(objective, examples, steps, referenced, lambda _, ref: partial(loss, ref), task)

    def fit_kto(self, examples: Examples, task: str) -> None:
        """Train by KTO. A step's divergence is estimated on its prompts with mismatched replies."""
        settings, steps = self.settings, self.steps(examples)
        max_length, beta = self.renderer(settings.max_length).max_length, settings.beta or 0.1
        counts = Counter(map(_is_good, examples))
        balance = min(
            max((counts[True] or 1) / (counts[False] or 1), 1 / _MAX_BALANCE), _MAX_BALANCE
        )
        bad_weight = settings.bad_weight or balance
        mismatched = {id(step): _mismatched(examples_of(step), max_length) for step in steps}

        def loss_for(step: Step, reference: Reference) -> Loss:
            with torch.no_grad():
                passes = self.score_groups(prefix_groups(mismatched[id(step)]))
                log_ratios = torch.cat([scores - reference(batch) for batch, scores in passes])
                kl = log_ratios.mean().clamp(min=0)

            def loss(batch: Examples, scores: Tensor) -> Tensor:
                good = scores.new_tensor(list(map(_is_good, batch))).bool()
                return kto_loss(scores, reference(batch), good, kl, beta, bad_weight)

            return loss

        referenced = [*examples, *examples_of(mismatched.values())]
        labels = [_is_good(example) for step in steps for example in examples_of(step)]
        self._fit(["verdicts", labels], examples, steps, referenced, loss_for, task)

    def _fit(
        self,
        objective: Any,
        examples: Examples,
        steps: list[Step],
        referenced: Examples,
        loss_for: Callable[[Step, Reference], Loss],
        task: str,
    ) -> None:
        """Run one phase. `objective` is what the losses depend on besides settings and tokens."""

        def losses(step: Step) -> Iterator[Tensor]:
            loss = loss_for(step, reference)
            for batch, scores in self.score_groups(step, share):
                yield loss(batch, scores) * scores.new_tensor(self._weights(batch))

        weights = [self._weights(examples_of(step)) for step in steps]
        batches = [
            replace(batch_of(examples_of(step), partial(losses, step)), weight=fmean(of_step))
            for step, of_step in zip(steps, weights, strict=True)
        ]
        tokens = sum(batch.tokens for batch in batches)
        content = [[digest(list(map(sequences_of, step))) for step in steps], weights]
        with self.phase([objective, content], examples, lambda: tokens) as (file, finished):
            if not finished:
                reference = self.reference(referenced)
                _ = self.scorer  # run its probes before the model is made trainable
            training = self.settings.model_copy(update={"learning_rate": self._rate(len(steps))})
            self.losses += train(self.tuned, batches, training, self.report, file, task)

    @contextmanager
    def phase(
        self, content: Any, examples: Examples, tokens: Callable[[], int]
    ) -> Iterator[tuple[Path | None, bool]]:
        """Enter `Intermediates.phase`, keyed by `content`, the settings and the weights."""
        settings = self.settings.model_dump(exclude=_NOT_IN_FINGERPRINT)
        fingerprint = self._fingerprint("phase", self.version, settings, self.seed, content)
        with phase_in(self._intermediates, fingerprint, tokens) as state:
            yield state
        self.consumed += examples
        self.tokens += tokens()
        self.reused_tokens += tokens() if state[1] else 0
        self.version = version_of_weights(tensors_of(self.tuned))

    def report(self, metrics: dict[str, float], step: int = 0) -> None:
        """Log metrics at a step, counted from the start of the current phase."""
        self._report(metrics, len(self.losses) + step)

    def reference(self, examples: Examples) -> Reference:
        """Score the examples under the current weights, and return a lookup of those scores."""
        scores = self.log_probs(examples, "Scoring with the reference").to(self.device)
        row_of = {id(example): row for row, example in enumerate(examples)}
        return lambda batch: scores[[row_of[id(example)] for example in batch]]

    def steps(self, examples: Examples) -> list[Step]:
        """Shuffle the prefix groups in each epoch, and fill steps with whole groups."""
        steps, groups, size = list[Step](), prefix_groups(examples), self.settings.batch_size
        if self.is_shard:
            size = min(size, len(examples) // _SHARD_STEPS)
        for epoch in range(self.settings.epochs):
            step: Step = []
            for group in sorted(groups, key=lambda g: digest([self.seed, epoch, sequences_of(g)])):
                step.append(group)
                if sum(map(len, step)) >= size:
                    steps.append(step)
                    step = []
            if step:
                steps.append(step)
        return steps

    def _rate(self, steps: int) -> float:
        """Return the learning rate that is set, or else one that suits the model and the phase.

        Adam moves each weight by about the rate at every step, so a layer's output moves with its
        width, and with the square root of the number of steps.
        """
        width = load_config(self.files).get_text_config().hidden_size
        rate = _RATE * min(1, _RATE_WIDTH / width) * min(1, math.sqrt(_RATE_STEPS / steps))
        return self.settings.learning_rate or rate / (1 if self.settings.weights == "lora" else 20)

    def _weights(self, examples: Examples) -> list[float]:
        return [self.source_weights.get(example.raw.origin.source, 1.0) for example in examples]


def _is_good(example: TokenizedExample) -> bool:
    return isinstance(example.raw, Reply) and bool(example.raw.good)


def _mismatched(examples: Examples, max_length: int) -> list[TokenizedExample]:
    """Join each example's prompt to the previous example's reply."""
    mismatched = []
    for example, other in zip(examples, [examples[-1], *examples[:-1]], strict=True):
        [first], [second], raw = example.sequences, other.sequences, example.raw
        tokens = first.tokens[: first.prompt_length] + second.tokens[second.prompt_length :]
        loss_mask = (False,) * first.prompt_length + second.loss_mask[second.prompt_length :]
        sequence = TokenizedSequence(tokens[:max_length], loss_mask[:max_length])
        origin = Origin(id=raw.origin.id, voters=raw.origin.voters + other.raw.origin.voters)
        mismatched.append(TokenizedExample(Reply(origin, raw.prompt, []), ((sequence,),)))
    return mismatched
