"""Online DPO beside offline DPO, from the same labels and with as many steps.

Generated users want praise, and choose between two of the base model's reviews with logistic
noise. Offline DPO trains on 64 such pairs. Online DPO trains on the best and worst of eight new
samples, as ranked by a linear reward model of those pairs. If new samples helped by themselves,
then ranking them by the offline policy's implicit reward would do as well. The positive control
ranks them by the true reward.
"""

import random
from collections import defaultdict
from functools import partial

import numpy as np
from experiments.reviews import TEST, TRAIN, embed, praise, texts_of, train, trainer_for, write
from scipy.special import expit
from trials import Outcome, grid, interval

from headwater.curation.features.effects import logistic
from headwater.records.examples import Pair

PAIRS, SAMPLES, SEEDS = 64, 8, range(10, 15)
SHARPNESS = 4  # the log-odds that a user prefers a reply of reward 1 to one of reward 0


def true_reward(replies):
    return praise(texts_of(replies))


def labelled_pairs(by_prompt, seed):
    """Return (chosen, rejected) replies."""
    draw = random.Random(seed)
    for replies in draw.sample([group for group in by_prompt if len(group) > 1], PAIRS):
        both = draw.sample(replies, 2)
        first, second = true_reward(both)
        yield both if draw.random() < expit(SHARPNESS * (first - second)) else both[::-1]


def implicit_reward(policy, base, replies):
    examples = [policy.renderer().render(reply) for reply in replies]
    return (policy.log_probs(examples, "") - base.log_probs(examples, ""))[:, 0].tolist()


def trial(model, by_prompt, _, seed):
    winners, losers = zip(*labelled_pairs(by_prompt, seed), strict=True)
    pairs = [
        Pair(a.origin, a.prompt, a.reply, b.reply) for a, b in zip(winners, losers, strict=True)
    ]
    weights = logistic(embed(texts_of(winners)) - embed(texts_of(losers)), 1.0)
    policies = {"offline": train(trainer_for(model, seed, recipe="dpo"), pairs)}
    rankers = {
        "online, by a reward model": lambda replies: embed(texts_of(replies)) @ weights,
        "online, by DPO's implicit reward": partial(
            implicit_reward, policies["offline"], trainer_for(model, seed)
        ),
        "online, by the true reward": true_reward,
    }
    for arm, ranker in rankers.items():
        trainer = trainer_for(model, seed, recipe="online_dpo", samples=SAMPLES)
        policies[arm] = train(trainer, pairs, ranker=ranker)
    return {arm: true_reward(write(policy, TEST, 2)).mean() for arm, policy in policies.items()}


def run(options):
    base, by_prompt = trainer_for(options.model, 0), defaultdict(dict)
    for reply in write(base, TRAIN, 4, finished_only=True):
        by_prompt[reply.origin.id][reply.reply[0]["content"]] = reply
    distinct = [list(replies.values()) for replies in by_prompt.values()]
    trials = grid(partial(trial, options.model, distinct), [None], SEEDS)[None]
    scores = {arm: np.array([result[arm] for result in trials]) for arm in trials[0]}
    print(f"The base model: {true_reward(write(base, TEST, 2)).mean():.3f}")
    for arm, values in scores.items():
        print(f"| {arm} | {interval(values)} | {interval(values - scores['offline'])} |")
    method, control = "online, by a reward model", "online, by the true reward"
    return Outcome.paired(scores, method, "offline", control)
