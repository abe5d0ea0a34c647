"""Does rewarding the routing even out a mixture's experts, and does accuracy gain?

    python benchmarks/routed_experts.py

A two-layer transformer of width 64 learns to sort five digits until it is about 40% right, and is
frozen. It gains four experts of rank 8 behind a router that is skewed to the first, and has 200
steps of GRPO on 4 prompts with 8 samples. The plain adapter has rank 32, and covers attention too.
"""

import random
import tempfile
from pathlib import Path

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast
from trials import grid, show

from headwater.models.experts import Experts, recording_routes
from headwater.models.hub import locate
from headwater.models.policy.sampling import Request, Sampling
from headwater.models.policy.trainer import Trainer
from headwater.models.reinforcement.objectives import group_advantages
from headwater.models.reinforcement.rewards import EXACT
from headwater.models.reinforcement.routing import routing_statistics
from headwater.models.reinforcement.trainer import RLTrainer
from headwater.records.examples import Origin, Reply
from headwater.records.schema import exchange
from headwater.settings.training import PolicySettings
from headwater.storage.cache import Cache

WORDS = {word: index for index, word in enumerate([*"0123456789=.", "?", "!"])}
NUMBERS = [list(f"{n:05}") for n in random.Random(0).sample(range(10**5), 20_000)]
TEST, TRAIN = NUMBERS[:500], NUMBERS[500:]


class Shuffled(RLTrainer):
    """Gives the routing rewards to the wrong replies."""

    def routing_rewards(self, round_, statistics):
        return super().routing_rewards(round_, statistics[torch.randperm(len(statistics))])


class Standardized(RLTrainer):
    """Standardizes rewards also in groups whose task rewards tie, as the paper does."""

    def grpo_advantages(self, task_rewards, rewards):
        return group_advantages(rewards)


class Auxiliary(RLTrainer):
    """Adds the imbalance as an auxiliary loss, as is usual for a mixture of experts."""

    def losses(self, round_, update):
        yield from super().losses(round_, update)
        with recording_routes(self.policy.model) as routes:
            rows = self.forward(self.rollouts).rows
        yield 0.4 * routing_statistics(torch.stack(routes)[:, rows])[1]


ARMS = {
    "plain LoRA": (RLTrainer, {"rank": 32}),
    "experts": (RLTrainer, {"experts": 4}),
    "smooth": (RLTrainer, {"routing_reward": "smooth"}),
    "relative": (RLTrainer, {"routing_reward": "relative"}),
    "smooth, shuffled": (Shuffled, {"routing_reward": "smooth"}),
    "smooth, ties standardized": (Standardized, {"routing_reward": "smooth"}),
    "auxiliary loss": (Auxiliary, {"experts": 4}),
}


def encode(numbers):
    return torch.tensor(
        [[WORDS[word] for word in [*digits, "=", *sorted(digits), "."]] for digits in numbers]
    )


def pretrain(folder, seed):
    torch.manual_seed(seed)
    sizes = {
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "eos_token_id": WORDS["."],
    }
    model = AutoModelForCausalLM.from_config(LlamaConfig(vocab_size=len(WORDS), **sizes))
    optimizer, texts, right = torch.optim.AdamW(model.parameters(), 1e-3), encode(TRAIN), 0.0
    while right < 0.4:
        batch = texts[torch.randint(len(texts), [64])]
        logits = model(batch[:, :-1]).logits[:, 5:]
        torch.nn.functional.cross_entropy(logits.transpose(1, 2), batch[:, 6:]).backward()
        optimizer.step()
        optimizer.zero_grad()
        right = 0.5 * right + 0.5 * (logits.argmax(-1) == batch[:, 6:]).all(1).float().mean()
    words = Tokenizer(models.WordLevel(WORDS, unk_token="?"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    template = "{% for m in messages %}{{ m.content }} {{ '=.'[m.role != 'user'] }} {% endfor %}"
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=words, chat_template=template, eos_token="."
    )
    tokenizer.save_pretrained(folder)
    model.save_pretrained(folder)
    return locate(folder, "model", Path())


def sorting_example(digits):
    question, answer = exchange(" ".join(digits), " ".join(sorted(digits)))
    return Reply(Origin(id="".join(digits)), [question], [answer])


def accuracy(trainer):
    examples, renderer = list(map(sorting_example, TEST)), trainer.renderer()
    samples = trainer.sample_uncached(
        [Request(renderer.prompt(example.prompt, 7), 0) for example in examples], Sampling(7)
    )
    return sum(EXACT.score(examples, [sample.text for sample in samples])) / len(samples)


def trial(arm, seed):
    trainer_class, overrides = ARMS[arm]
    sampling = {"samples": 8, "max_new_tokens": 7, "temperature": 1.0}
    settings = PolicySettings(recipe="grpo", learning_rate=1e-3, **sampling, **overrides)
    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(pretrain(folder, seed), torch.device("cpu"), Cache(), settings, seed)
        before, tuned = accuracy(trainer), trainer.tuned
        for layer in (module for module in tuned.modules() if isinstance(module, Experts)):
            seen = []
            with layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):  # noqa: B023
                tuned(encode(TRAIN[:64]))
            usual = seen[0].detach().mean((0, 1))
            layer.lora_router.data[0] += 2 * usual / usual.square().sum()
        draw = random.Random(seed)
        rounds = [list(map(sorting_example, draw.sample(TRAIN, 4))) for _ in range(200)]
        run = trainer_class("grpo", trainer, rounds, EXACT, settings, seed, quiet=True)
        run.train(lambda *_: None)
        summary = run.history.summary()
        routing = {
            name: summary.get(f"last_routing_{name}", 0) for name in ("entropy", "imbalance")
        }
        return routing | {
            "before": before,
            "accuracy": accuracy(trainer),
            "length": summary["last_length"],
        }


if __name__ == "__main__":
    show(grid(trial, ARMS, range(5)), ["before", "accuracy", "entropy", "imbalance", "length"])
