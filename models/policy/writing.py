"""Generate a policy's replies to held-out prompts, and measure them."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from headwater.models.policy.causal_model import CausalModel, Sample
from headwater.models.policy.rendering import UnusableError
from headwater.models.policy.sampling import Request, Sampling
from headwater.records.examples import Example
from headwater.stats.intervals import Floats

_TOKEN = re.compile(r"[\u3040-\u9fff]|\w{1,12}|\S")


def answerable(
    policies: Sequence[CausalModel],
    examples: Sequence[Example],
    max_new_tokens: int,
    max_length: int | None,
    count: int,
) -> list[Example]:
    """Return the first `count` examples with distinct prompts that every policy can read."""
    renderers = [policy.renderer(max_length) for policy in policies]
    by_prompt: dict[str, Example] = {}
    for example in examples:
        if len(by_prompt) < count:
            with suppress(UnusableError):
                for renderer in renderers:
                    renderer.prompt(example.prompt, max_new_tokens, example.origin.tools)
                by_prompt.setdefault(repr(example.prompt), example)
    return list(by_prompt.values())


def answers(
    policy: CausalModel,
    examples: Sequence[Example],
    sampling: Sampling,
    max_length: int | None,
    who: str,
    seed: int = 0,
) -> list[Sample]:
    """Return the policy's reply to each example's prompt. `who` names it in the progress line."""
    renderer = policy.renderer(max_length)
    prompts = (renderer.prompt(e.prompt, sampling.max_tokens, e.origin.tools) for e in examples)
    requests = [Request(prompt, seed) for prompt in prompts]
    owners = [example.origin.voters for example in examples]
    return policy.sample(requests, sampling, f"Writing with the {who}", owners)


def divergence(policy: CausalModel, samples: Sequence[Sample]) -> Floats:
    """Return the policy's log-probability per token minus its base's, on each of its replies."""
    groups = [[sample.sequence] for sample in samples]
    tuned, base = (model.score(groups, "Measuring drift") for model in (policy, policy.base()))
    scores = zip(groups, tuned, base, strict=True)
    return np.array([(a[reply] - b[reply]) / reply.reply_length for [reply], a, b in scores])


def writing_metrics(samples: Sequence[Sample]) -> dict[str, Floats]:
    return {
        "length": np.array([sample.sequence.reply_length for sample in samples], float),
        "stop_rate": np.array([sample.stopped for sample in samples], float),
        "empty": np.array([not sample.text for sample in samples], float),
        "repetition": np.array([1 - diversity([sample.text], 3) for sample in samples]),
    }


def diversity(texts: Sequence[str], n: int = 2) -> float:
    """Return the share of the texts' word n-grams that are distinct."""
    tokenized = (_TOKEN.findall(text.casefold()) for text in texts)
    ngrams = [tuple(words[i : i + n]) for words in tokenized for i in range(len(words) - n + 1)]
    return len(set(ngrams)) / len(ngrams) if ngrams else 1.0
