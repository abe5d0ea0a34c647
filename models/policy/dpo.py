"""The DPO recipe: a LoRA adapter, held to the frozen base model."""

from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor

from headwater.hashing import digest
from headwater.models.policy.adapter import attach
from headwater.models.policy.language_model import LanguageModel
from headwater.models.policy.losses import dpo_loss
from headwater.models.policy.rendering import Example
from headwater.models.policy.scoring import Scorer
from headwater.models.training import Batch, Report, train
from headwater.settings.schema import Policy


def train_dpo(
    base: LanguageModel, examples: Sequence[Example], settings: Policy, seed: int, report: Report
) -> tuple[Any, list[float]]:
    """The tuned model and each step's loss. The adapter goes onto `base`'s weights, in place."""
    scores = base.log_probs(examples, "Scoring with the reference").to(base.device)
    row_of = {example.pair.id: row for row, example in enumerate(examples)}
    scorer = base.scorer
    model = attach(scorer.model, settings.rank, seed)

    def loss_of(pack: list[Example]) -> Tensor:
        reference = scores[[row_of[example.pair.id] for example in pack]]
        return dpo_loss(scorer(pack), reference, settings.beta)

    batches = list(_batches(examples, scorer, settings, seed))
    return model, train(model.parameters(), batches, loss_of, settings.learning_rate, report)


def _batches(
    examples: Sequence[Example], scorer: Scorer, settings: Policy, seed: int
) -> Iterator[Batch[list[Example]]]:
    for epoch in range(settings.epochs):
        order = sorted(
            examples, key=lambda e: digest([seed, epoch, e.prompt, [b.tokens for b in e.branches]])
        )
        for start in range(0, len(order), settings.batch_size):
            batch = order[start : start + settings.batch_size]
            ids = [example.pair.id for example in batch]
            yield Batch(list(scorer.packs(batch)), ids, sum(map(len, batch)))
