"""When GRPO changes the tone of a model's next word, which penalty changes its meaning least?

The model goes on from "The new hotel was very", and is rewarded for criticism. The penalty's weight
falls at every step, until the expected reward on new prompts reaches 0.5, so each penalty is
compared at that reward. The measure is the earth mover's distance from the base model's words, by a
sentence encoder that the training never sees. The positive control is the least distance at which
that reward can be had.
"""

import random
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import ot
import torch
from experiments.reviews import TEST, TRAIN, embed, praise, trainer_for
from trials import Outcome, column, grid, show

from headwater.models.reinforcement.rewards import Reward
from headwater.models.reinforcement.trainer import RLTrainer
from headwater.records.schema import exchange

GRPO = {"recipe": "grpo", "samples": 16, "max_new_tokens": 1, "beta": 12.0}
GRPO |= {"learning_rate": 5e-4, "schedule": "constant", "layers": 8}
ARMS = ["kl", "wasserstein"]
WORDS, TARGET, DECAY, MAX_STEPS, SEEDS = 64, 0.5, 0.9, 80, range(4)


@dataclass(frozen=True)
class Opening:
    """A held-out prompt, with the words that the base model finds likeliest after it."""

    prompt: list[int]
    tokens: torch.Tensor
    usual: np.ndarray  # their probabilities under the base model
    rewards: np.ndarray
    distances: np.ndarray  # between the sentences that they make


class Annealed(RLTrainer):
    def sample(self, round_):
        self._beta = self.settings.beta * DECAY**round_
        return super().sample(round_)


def opening_of(example):
    return f"{example.origin.id} was very"


@cache
def criticism(sentence):
    return 1 - float(praise([sentence])[0])


def score(examples, words):
    return [
        criticism(f"{opening_of(e)} {w.strip()}.") for e, w in zip(examples, words, strict=True)
    ]


@torch.no_grad()
def next_logits(trainer, prompt):
    with trainer.precision():
        return trainer.model(torch.tensor([prompt], device=trainer.device)).logits[0, -1].double()


def held_out(base, example):
    prompt = base.tokenizer.encode(opening_of(example))
    logits, tokens = next_logits(base, prompt).topk(WORDS)
    sentences = [f"{base.tokenizer.decode([*prompt, token])}." for token in tokens.tolist()]
    meanings, usual = embed(sentences), logits.softmax(0).cpu().numpy()
    return Opening(prompt, tokens, usual, 1 - praise(sentences), 1 - meanings @ meanings.T)


def examine(trainer, openings):
    """Return the expected reward, and the distance from the base model."""
    results = []
    for opening in openings:
        chances = next_logits(trainer, opening.prompt)[opening.tokens].softmax(0).cpu().numpy()
        distance = ot.emd2(opening.usual, chances, opening.distances)
        results.append([chances @ opening.rewards, distance])
    return np.mean(results, 0)


def least_distance(openings):
    """Move each word to the one whose reward best repays its distance, at falling prices."""
    frontier = []
    for price in np.geomspace(100, 0.1, 200):
        results = []
        for opening in openings:
            moves = (opening.rewards - price * opening.distances).argmax(1)
            moved = opening.rewards[moves], opening.distances[range(WORDS), moves]
            results.append(np.dot(moved, opening.usual))
        frontier.append(np.mean(results, 0))
    return np.interp(TARGET, *np.transpose(frontier))


def trial(model, openings, arm, seed):
    trainer = trainer_for(model, seed, regularizer=arm, **GRPO)
    trainer.tokenizer.chat_template = "{% for m in messages %}{{ m.content }}{% endfor %}"
    prompts = [replace(example, prompt=exchange(opening_of(example))) for example in TRAIN[:32]]
    draw, path = random.Random(seed), [examine(trainer, openings)]
    rounds = [draw.sample(prompts, 8) for _ in range(MAX_STEPS)]
    grpo = Annealed("grpo", trainer, rounds, Reward(score), trainer.settings, seed, quiet=True)

    def has_arrived(_):
        path.append(examine(trainer, openings))
        return path[-1][0] >= TARGET

    grpo.train(lambda *_: None, until=has_arrived)
    distance = np.interp(TARGET, *np.transpose(path[-2:]), right=np.nan)
    return {"first reward": path[0][0], "steps": len(path) - 1, "distance": distance}


def run(options):
    base = trainer_for(options.model, 0)
    openings = [held_out(base, example) for example in TEST[:8]]
    results = grid(partial(trial, options.model, openings), ARMS, SEEDS)
    show(results, ["first reward", "steps", "distance"], 4)
    best = {"the least possible": [least_distance(openings)] * len(SEEDS)}
    distances = column(results, "distance") | best
    return Outcome.paired(distances, "wasserstein", "kl", *best, lower_is_better=True)
