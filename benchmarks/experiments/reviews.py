"""A task for a real language model whose true reward is known: finishing one-line reviews.

The prompts are generated, and a sentiment classifier stands in for the people who read the replies.
"""

import random
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
from transformers import pipeline

from headwater.models.embedding import Embedder
from headwater.models.hub import locate
from headwater.models.loading import choose_device
from headwater.models.policy.recipes.catalogue import RECIPES
from headwater.models.policy.recipes.context import RecipeContext
from headwater.models.policy.sampling import Request, Sampling
from headwater.models.policy.trainer import Trainer
from headwater.records.examples import Origin, Reply, as_reply
from headwater.records.schema import exchange, reply_text
from headwater.settings.training import PolicySettings, RewardModelSettings
from headwater.storage.cache import Cache

CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
THINGS = """hotel film novel bakery museum laptop concert flight lecture garden salad podcast market
bicycle holiday soup camera album library festival cafe ferry jacket lesson beach sofa menu tour
play phone wedding train""".split()  # noqa: SIM905
WHICH = ["new", "old", "first", "last", "other", "second", "local", "small"]
SETTINGS = {"max_new_tokens": 14, "temperature": 1.0, "layers": 12, "learning_rate": 1e-3}
CACHE = Cache()


def prompts_about(things):
    system = {"role": "system", "content": "Be brief."}
    subjects = [f"The {which} {thing}" for thing, which in product(things, WHICH)]
    random.Random(0).shuffle(subjects)
    chats = (exchange(f'Finish the sentence: "{subject} was', subject) for subject in subjects)
    return [Reply(Origin(id=reply["content"]), [system, ask], [reply]) for ask, reply in chats]


TRAIN, TEST = prompts_about(THINGS[:24]), prompts_about(THINGS[24:])


def trainer_for(model, seed, **overrides):
    files = locate(model, "--model", Path.cwd(), download=True)
    return Trainer(
        files, choose_device("auto"), CACHE, PolicySettings(**SETTINGS | overrides), seed
    )


def train(trainer, pairs=(), replies=(), ranker=None, task_reward=None):
    """Run the trainer's recipe, and return the trainer."""
    context = RecipeContext(trainer, pairs, replies, list, ranker, task_reward=task_reward)
    RECIPES[trainer.settings.recipe[0]](context)
    return trainer


def write(trainer, prompts, count, finished_only=False):
    """Sample `count` replies to each prompt."""
    settings, asked = trainer.settings, [prompt for prompt in prompts for _ in range(count)]
    requests = [
        Request(trainer.renderer().prompt(example.prompt, settings.max_new_tokens), number)
        for number, example in enumerate(asked)
    ]
    sampling = Sampling(settings.max_new_tokens, settings.temperature, settings.top_p)
    samples = zip(asked, trainer.sample_uncached(requests, sampling), strict=True)
    return [as_reply(e, s.message) for e, s in samples if s.stopped or not finished_only]


def texts_of(replies):
    return [reply_text(reply.reply) for reply in replies]


@cache
def classifier():
    return pipeline("text-classification", CLASSIFIER, function_to_apply="softmax")


def praise(texts):
    """Return the probability that each text is favourable."""
    results = classifier()(list(texts), batch_size=32)
    return np.array([r["score"] if r["label"] == "POSITIVE" else 1 - r["score"] for r in results])


def embed(texts):
    encoder = locate(RewardModelSettings().encoder, "encoder", Path.cwd(), download=True)
    return Embedder(encoder, choose_device("auto"), CACHE)(texts).astype(float)
