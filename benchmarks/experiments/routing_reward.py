"""Does rewarding the routing even out a mixture's experts?

A two-layer transformer learns to sort three digits and then write eight free ones, most of them
from the first expert's share, until it is right about 70% of the time. It is frozen, and gains four
experts whose routers send each digit to its own. So its text decides their load, as the method
needs. It has 200 steps of GRPO on 4 prompts with 8 samples. The positive control is the auxiliary
loss, which reaches the routers directly.
"""

import random
import tempfile
from functools import partial
from pathlib import Path

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast
from trials import Outcome, column, grid, interval, show

from headwater.models.experts import Experts
from headwater.models.hub import locate
from headwater.models.policy.trainer import Trainer
from headwater.models.reinforcement.objectives import group_advantages
from headwater.models.reinforcement.rewards import Reward
from headwater.models.reinforcement.trainer import RLTrainer
from headwater.records.examples import Origin, Reply
from headwater.records.schema import exchange
from headwater.settings.training import PolicySettings
from headwater.storage.cache import Cache

WORDS = {word: index for index, word in enumerate("01234567=.?")}
EXPERTS, SORTED, FREE, STEPS, SEEDS = 4, 3, 8, 200, range(6)
FAVOUR = torch.tensor([9.0, 1, 1, 1] * 2)  # how often each free digit is written


class Shuffled(RLTrainer):
    """Gives the routing rewards to the wrong replies."""

    def routing_rewards(self, round_, statistics):
        return super().routing_rewards(round_, statistics[torch.randperm(len(statistics))])


class Standardized(RLTrainer):
    """Standardizes rewards also in groups whose replies all failed, as the paper does."""

    def grpo_advantages(self, task_rewards, rewards):
        return group_advantages(rewards)


ARMS = {
    "no routing reward": (RLTrainer, "none"),
    "smooth, shuffled": (Shuffled, "smooth"),
    "smooth": (RLTrainer, "smooth"),
    "smooth, failures standardized": (Standardized, "smooth"),
    "relative": (RLTrainer, "relative"),
    "auxiliary loss": (RLTrainer, "loss"),
}


def texts(count):
    digits = torch.randint(8, (count, SORTED))
    free = FAVOUR.multinomial(count * FREE, replacement=True).view(count, FREE)
    equals, stop = (torch.full((count, 1), WORDS[word]) for word in "=.")
    return torch.cat([digits, equals, digits.sort().values, free, stop], 1)


def pretrain(folder):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
    config = LlamaConfig(
        vocab_size=len(WORDS), num_attention_heads=2, eos_token_id=WORDS["."], **sizes
    )
    model, right = AutoModelForCausalLM.from_config(config), 0.0
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3)
    while right < 0.7:
        batch = texts(64)
        logits = model(batch[:, :-1]).logits[:, SORTED:].transpose(1, 2)
        losses = torch.nn.functional.cross_entropy(logits, batch[:, SORTED + 1 :], reduction="none")
        losses.mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        checked = losses.detach()[:, [*range(SORTED), -1]]
        right = 0.5 * right + 0.5 * checked.sum(1).neg().exp().mean()
    words = Tokenizer(models.WordLevel(WORDS, unk_token="?"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    template = "{% for m in messages %}{{ m.content }} {{ '=.'[m.role != 'user'] }} {% endfor %}"
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=words, chat_template=template, eos_token="."
    )
    tokenizer.save_pretrained(folder)
    model.save_pretrained(folder)
    return locate(folder, "model", Path())


@torch.no_grad()
def route_by_digit(model):
    """Fit each router to send a digit to the expert of its remainder."""
    batch = texts(256)
    wanted = 4.0 * torch.nn.functional.one_hot(batch.flatten() % EXPERTS)
    for layer in (module for module in model.modules() if isinstance(module, Experts)):
        seen = []
        with layer.register_forward_pre_hook(lambda _, inputs, seen=seen: seen.extend(inputs)):
            model(batch)
        states = seen[0].flatten(0, 1)
        gram = states.T @ states
        ridge = 0.01 * gram.diagonal().mean() * torch.eye(len(gram))
        layer.lora_router.copy_(torch.linalg.solve(gram + ridge, states.T @ wanted).T)


def score(examples, replies):
    """Reward 1 for the sorted digits, followed by the right number of any others."""
    questions = (example.prompt[0]["content"].split() for example in examples)
    return [
        float(words[:SORTED] == sorted(digits) and len(words) == SORTED + FREE)
        for digits, words in zip(questions, map(str.split, replies), strict=True)
    ]


def trial(files, arm, seed):
    (trainer_class, variant), draw = ARMS[arm], random.Random(seed)
    torch.manual_seed(seed)
    sampling = {"samples": 8, "max_new_tokens": SORTED + FREE + 1, "temperature": 1.0}
    settings = PolicySettings(
        recipe="grpo", learning_rate=1e-3, experts=EXPERTS, routing_reward=variant, **sampling
    )
    trainer = Trainer(files, torch.device("cpu"), Cache(), settings, seed)
    route_by_digit(trainer.tuned)
    questions = [" ".join(draw.choices("01234567", k=SORTED)) for _ in range(4 * STEPS)]
    examples = [Reply(Origin(id=question), exchange(question), []) for question in questions]
    rounds = [examples[step::STEPS] for step in range(STEPS)]
    grpo = trainer_class("grpo", trainer, rounds, Reward(score), settings, seed, quiet=True)
    grpo.train(lambda *_: None)
    names = ["reward", "routing_imbalance", "routing_entropy"]
    return dict(zip(names, grpo.history.columns(names)[-20:].mean(0).tolist(), strict=True))


def run(_):
    with tempfile.TemporaryDirectory() as folder:
        results = grid(partial(trial, pretrain(folder)), ARMS, SEEDS)
    show(results, ["reward", "routing_imbalance", "routing_entropy"])
    rewards = column(results, "reward")
    for arm, values in rewards.items():
        leads = map(float.__sub__, values, rewards["no routing reward"])
        print(f"{arm}: reward less that with none {interval(leads)}")
    imbalance = column(results, "routing_imbalance")
    arms = "smooth", "smooth, shuffled", "auxiliary loss"
    return Outcome.paired(imbalance, *arms, lower_is_better=True)
