"""How well a model knows some answers, token by token."""

from collections.abc import Sequence
from dataclasses import dataclass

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

_BATCH_TOKENS = {"cpu": 512, "cuda": 4096}


@dataclass(frozen=True)
class Recall:
    log_probs: Floats
    right: NDArray[np.bool_]  # where the answer's token was the likeliest

    @property
    def loss(self) -> float:
        return -float(self.log_probs.mean())


def readable(
    questions: Sequence[Question], renderers: Sequence[Renderer], most: int | None
) -> list[Question]:
    """The first that every model can take, with all their answers."""
    found: list[Question] = []
    for question in questions:
        if len(found) == most:
            break
        try:
            for renderer in renderers:
                sides_for(renderer, question)
        except UnusableError:
            continue
        found.append(question)
    return found


def sides_for(renderer: Renderer, question: Question) -> list[TokenizedSequence]:
    """The answer, its paraphrase (or itself again), and each wrong answer."""
    replies = [question.answer, question.paraphrase or question.answer, *question.wrong]
    return renderer.continuations(question.prompt, replies, question.origin.tools)[0]


@torch.no_grad()
def recall(model: CausalModel, sides: Sequence[TokenizedSequence], task: str) -> list[Recall]:
    """It is never cached, so it leaves no trace of what was asked."""
    tokens, found = [side.tokens for side in sides], dict[int, Recall]()
    progress, budget = Progress(task, len(sides)), _BATCH_TOKENS[model.device.type]
    for batch, ids, mask in equal_length_batches(tokens, 0, max(map(len, tokens)), budget):
        # The output head is spared the part of the prompt that no row needs.
        kept = ids.shape[1] - min(sides[index].scored.index(True) for index in batch) + 1
        inputs = {"input_ids": ids.to(model.device), "attention_mask": mask.to(model.device)}
        with model.precision():
            logits = model.model(**inputs, logits_to_keep=kept, use_cache=False).logits
        for index, row, own in zip(batch, inputs["input_ids"], logits, strict=True):
            places = torch.tensor(sides[index].scored, device=model.device).nonzero()[:, 0]
            chances = own[places - 1 - (len(row) - len(own))].float().log_softmax(-1)
            answer = row[places]
            found[index] = Recall(
                chances.gather(1, answer[:, None])[:, 0].double().cpu().numpy(),
                (chances.argmax(-1) == answer).cpu().numpy(),
            )
        progress.advance(len(batch))
    if any(np.isnan(own.log_probs).any() for own in found.values()):
        raise HeadwaterError(f"{task}: the model's output is not a number. Check its weights.")
    return [found[index] for index in range(len(sides))]


def say(
    model: CausalModel, questions: Sequence[Question], how: Sampling, task: str, samples: int = 1
) -> list[list[str]]:
    """Each question's samples. One that leaves no room for an answer gets empty ones."""
    renderer, requests = model.renderer(), dict[tuple[int, int], Request]()
    for at, own in enumerate(questions):
        try:
            prompt = renderer.prompt(own.prompt, how.max_tokens, own.origin.tools)
        except UnusableError:
            continue
        requests |= {(at, seed): Request(prompt, seed) for seed in range(samples)}
    said = dict(zip(requests, model.sample(list(requests.values()), how, task), strict=True))
    return [
        [said[at, seed].text if (at, seed) in said else "" for seed in range(samples)]
        for at in range(len(questions))
    ]
