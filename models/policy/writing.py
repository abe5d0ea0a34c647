"""What a policy writes, and measures of it."""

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
    lessons: Sequence[Example],
    room: int,
    max_length: int,
    count: int,
) -> list[Example]:
    """The first lessons with distinct prompts that every policy can take."""
    renderers = [policy.renderer(max_length) for policy in policies]
    found: dict[str, Example] = {}
    for lesson in lessons:
        if len(found) < count:
            with suppress(UnusableError):
                for renderer in renderers:
                    renderer.prompt(lesson.prompt, room, lesson.origin.tools)
                found.setdefault(repr(lesson.prompt), lesson)
    return list(found.values())


def answers(
    policy: CausalModel,
    lessons: Sequence[Example],
    how: Sampling,
    max_length: int,
    who: str,
    seed: int = 0,
) -> list[Sample]:
    renderer = policy.renderer(max_length)
    prompts = (renderer.prompt(own.prompt, how.max_tokens, own.origin.tools) for own in lessons)
    requests = [Request(prompt, seed) for prompt in prompts]
    owners = [lesson.origin.voters for lesson in lessons]
    return policy.sample(requests, how, f"Writing with the {who}", owners)


def divergence(policy: CausalModel, samples: Sequence[Sample]) -> Floats:
    """For each of its own replies, the policy's log-probability per token less its base's."""
    groups = [[sample.side] for sample in samples]
    own, base = (model.score(groups, "Measuring drift") for model in (policy, policy.base()))
    both = zip(samples, own, base, strict=True)
    return np.array([(a[s.side] - b[s.side]) / sum(s.side.scored) for s, a, b in both])


def measures(samples: Sequence[Sample]) -> dict[str, Floats]:
    return {
        "length": np.array([sum(sample.side.scored) for sample in samples], float),
        "stop_rate": np.array([sample.stopped for sample in samples], float),
        "empty": np.array([not sample.text for sample in samples], float),
        "repetition": np.array([1 - diversity([sample.text], 3) for sample in samples]),
    }


def diversity(texts: Sequence[str], n: int = 2) -> float:
    """The share of all their n-word phrases that are distinct."""
    words = [_TOKEN.findall(text.casefold()) for text in texts]
    phrases = [tuple(own[at : at + n]) for own in words for at in range(len(own) - n + 1)]
    return len(set(phrases)) / len(phrases) if phrases else 1.0
