"""Measure how well a model knows the answers to some questions."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray

from headwater.errors import HeadwaterError
from headwater.models.batching import equal_length_batches
from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.rendering import Renderer, TokenizedSequence, UnusableError
from headwater.models.policy.sampling import Request, Sampling
from headwater.progress import Progress
from headwater.records.questions import Question
from headwater.stats.intervals import Floats

_BATCH_TOKENS = {"cpu": 512, "mps": 2048, "cuda": 4096}


@dataclass(frozen=True)
class Recall:
    """How a model scores each token of one answer."""

    log_probs: Floats
    is_greedy: NDArray[np.bool_]  # where the answer's token was the likeliest

    @property
    def loss(self) -> float:
        return -float(self.log_probs.mean())


def readable(
    questions: Sequence[Question], renderers: Sequence[Renderer], limit: int | None
) -> list[Question]:
    """Return the first `limit` questions that every model can read, with all their answers."""

    def is_readable(question: Question) -> bool:
        try:
            return all(answer_sequences(renderer, question) for renderer in renderers)
        except UnusableError:
            return False

    return list(islice(filter(is_readable, questions), limit))


def answer_sequences(renderer: Renderer, question: Question) -> list[TokenizedSequence]:
    """Tokenize the answer, its paraphrase (or the answer again), and each wrong answer."""
    replies = [question.answer, question.paraphrase or question.answer, *question.wrong]
    return renderer.continuations(question.prompt, replies, question.origin.tools)


@torch.no_grad()
def recall(model: CausalModel, sequences: Sequence[TokenizedSequence], task: str) -> list[Recall]:
    """Score each answer token by token. Nothing is cached, so no trace of the text remains."""
    tokens, recalls = [sequence.tokens for sequence in sequences], dict[int, Recall]()
    progress, budget = Progress(task, len(sequences)), _BATCH_TOKENS[model.device.type]
    for batch, ids, mask in equal_length_batches(tokens, 0, max(map(len, tokens)), budget):
        # The output head skips the part of the prompt that no row needs.
        kept = ids.shape[1] - min(sequences[index].prompt_length for index in batch) + 1
        inputs = {"input_ids": ids.to(model.device), "attention_mask": mask.to(model.device)}
        with model.precision():
            logits = model.model(**inputs, logits_to_keep=kept, use_cache=False).logits
        skipped = ids.shape[1] - logits.shape[1]
        for index, row, row_logits in zip(batch, inputs["input_ids"], logits, strict=True):
            positions = torch.tensor(sequences[index].loss_mask, device=model.device).nonzero()[
                :, 0
            ]
            log_probs = row_logits[positions - 1 - skipped].float().log_softmax(-1)
            answer = row[positions]
            recalls[index] = Recall(
                log_probs.gather(1, answer[:, None])[:, 0].cpu().double().numpy(),
                (log_probs.argmax(-1) == answer).cpu().numpy(),
            )
        progress.advance(len(batch))
    if any(np.isnan(result.log_probs).any() for result in recalls.values()):
        raise HeadwaterError(f"{task}: the model's output is not a number. Check its weights.")
    return [recalls[index] for index in range(len(sequences))]


def sample_answers(
    model: CausalModel, questions: Sequence[Question], sampling: Sampling, task: str, count: int = 1
) -> list[list[str]]:
    """Return `count` answers to each question. They are empty if the question is too long."""
    renderer, requests = model.renderer(), dict[tuple[int, int], Request]()
    for index, question in enumerate(questions):
        with suppress(UnusableError):
            prompt = renderer.prompt(question.prompt, sampling.max_tokens, question.origin.tools)
            requests |= {(index, seed): Request(prompt, seed) for seed in range(count)}
    samples = model.sample(list(requests.values()), sampling, task)
    answers = [[""] * count for _ in questions]
    for (index, seed), sample in zip(requests, samples, strict=True):
        answers[index][seed] = sample.text
    return answers
