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

from headwater.models.experts import Experts, watching_routes
from headwater.models.hub import locate
from headwater.models.policy.sampling import Request, Sampling
from headwater.models.policy.trainer import Trainer
from headwater.models.reinforcement.learner import Reinforcement
from headwater.models.reinforcement.objectives import group_advantages
from headwater.models.reinforcement.rewards import EXACT
from headwater.models.reinforcement.routing import routing_statistics
from headwater.records.examples import Origin, Reply
from headwater.records.schema import exchange
from headwater.settings.training import PolicySettings
from headwater.storage.cache import Cache

WORDS = {word: at for at, word in enumerate([*"0123456789=.", "?", "!"])}
NUMBERS = [list(f"{n:05}") for n in random.Random(0).sample(range(10**5), 20_000)]
TEST, TRAIN = NUMBERS[:500], NUMBERS[500:]


class Shuffled(Reinforcement):
    """The same rewards, given to the wrong replies."""

    def routing_rewards(self, round_, statistics):
        return super().routing_rewards(round_, statistics[torch.randperm(len(statistics))])


class Standardized(Reinforcement):
    """As in the paper, also in groups whose task rewards tie."""

    def compare(self, task, rewards):
        return group_advantages(rewards)


class Auxiliary(Reinforcement):
    """The usual way: the imbalance is a loss of its own."""

    def losses(self, round_, update):
        yield from super().losses(round_, update)
        with watching_routes(self.policy.model) as routes:
            rows = self.read(self.rollouts).rows
        yield 0.4 * routing_statistics(torch.stack(routes)[:, rows])[1]


ARMS = {
    "plain LoRA": (Reinforcement, {"rank": 32}),
    "experts": (Reinforcement, {"experts": 4}),
    "smooth": (Reinforcement, {"routing_reward": "smooth"}),
    "relative": (Reinforcement, {"routing_reward": "relative"}),
    "smooth, shuffled": (Shuffled, {"routing_reward": "smooth"}),
    "smooth, ties standardized": (Standardized, {"routing_reward": "smooth"}),
    "auxiliary loss": (Auxiliary, {"experts": 4}),
}


def encode(numbers):
    return torch.tensor(
        [[WORDS[word] for word in [*own, "=", *sorted(own), "."]] for own in numbers]
    )


def pretrain(folder, seed):
    torch.manual_seed(seed)
    sizes = {
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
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


def lesson(digits):
    asked, answer = exchange(" ".join(digits), " ".join(sorted(digits)))
    return Reply(Origin(id="".join(digits)), [asked], [answer])


def accuracy(trainer):
    lessons, renderer = list(map(lesson, TEST)), trainer.renderer()
    said = trainer.sample_afresh(
        [Request(renderer.prompt(own.prompt, 7), 0) for own in lessons], Sampling(7)
    )
    return sum(EXACT.score(lessons, [own.text for own in said])) / len(said)


def trial(arm, seed):
    kind, given = ARMS[arm]
    sampling = {"samples": 8, "max_new_tokens": 7, "temperature": 1.0}
    settings = PolicySettings(recipe="grpo", learning_rate=1e-3, **sampling, **given)
    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(pretrain(folder, seed), torch.device("cpu"), Cache(), settings, seed)
        before, tuned = accuracy(trainer), trainer.tuned
        for layer in (own for own in tuned.modules() if isinstance(own, Experts)):
            seen = []
            with layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):  # noqa: B023
                tuned(encode(TRAIN[:64]))
            usual = seen[0].detach().mean((0, 1))
            layer.lora_router.data[0] += 2 * usual / usual.square().sum()
        draw = random.Random(seed)
        rounds = [list(map(lesson, draw.sample(TRAIN, 4))) for _ in range(200)]
        run = kind("grpo", trainer, tuned, rounds, EXACT, settings, seed, quiet=True)
        run.train(lambda *_: None)
        found = run.chart.summary()
        routing = {name: found.get(f"last_routing_{name}", 0) for name in ("entropy", "imbalance")}
        return routing | {
            "before": before,
            "accuracy": accuracy(trainer),
            "length": found["last_length"],
        }


if __name__ == "__main__":
    show(grid(trial, ARMS, range(5)), ["before", "accuracy", "entropy", "imbalance", "length"])
