"""Do GRPO and PPO raise a pretrained model's reward on prompts that it did not train on?

    python benchmarks/reinforcement.py

SmolLM2-135M-Instruct has ten tokens for a generated sum, and earns 1 if its last number is right.
Each run is 12 rounds of 4 prompts and 8 samples. The score is on greedy replies to 64 other sums.
"""

from pathlib import Path

import torch
from trials import grid, interval

from headwater.curation.questions import read_questions
from headwater.models.hub import locate
from headwater.models.policy.recipes.catalogue import RECIPES
from headwater.models.policy.recipes.context import RecipeContext
from headwater.models.policy.sampling import Request, Sampling
from headwater.models.policy.trainer import Trainer
from headwater.models.reinforcement.rewards import NUMBER
from headwater.settings.training import PolicySettings
from headwater.storage.cache import Cache

SUMS = Path(__file__).parent.parent / "examples" / "grpo" / "generated.jsonl"
EXAMPLES = [question.as_example() for question in read_questions(SUMS, 0)]
HELD_OUT, TRAIN = EXAMPLES[:64], EXAMPLES[64:]


def trainer_for(seed, report=lambda *_: None, **overrides):
    sizes = {"max_pairs": 48, "samples": 8, "max_new_tokens": 10}
    settings = PolicySettings(**sizes | {"temperature": 1.0, "learning_rate": 1e-3} | overrides)
    files = locate(settings.model, "policy.model", Path.cwd(), download=True)
    return Trainer(files, torch.device("cpu"), Cache(), settings, seed, report)


def train(trainer, examples=TRAIN, reward=NUMBER):
    context = RecipeContext(trainer, [], examples, list, len, task_reward=reward)
    RECIPES[trainer.settings.recipe[0]](context)
    return context.metrics


def trial(recipe, seed):
    trainer = trainer_for(seed, recipe=recipe or "grpo")
    if recipe:
        train(trainer)
    requests = [Request(trainer.renderer().prompt(example.prompt, 10), 0) for example in HELD_OUT]
    samples = trainer.sample_uncached(requests, Sampling(10))
    return sum(NUMBER.score(HELD_OUT, [sample.text for sample in samples])) / len(samples)


if __name__ == "__main__":
    print(f"Untrained: {trial(None, 0):.3f}", flush=True)
    for recipe, scores in grid(trial, ["grpo", "ppo"], range(3)).items():
        print(f"{recipe}: {interval(scores)}, from {[round(score, 3) for score in scores]}")
