"""Score held-out lessons by each policy's implicit reward: its log-probability less its base's."""

from collections.abc import Mapping, Sequence

import torch

from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.rendering import TokenizedExample
from headwater.records.examples import Example
from headwater.stats.intervals import Floats


def judge_policies(
    policies: Mapping[str, CausalModel],
    lessons: Sequence[Example],
    max_length: int,
    cap: int | None,
) -> tuple[list[Example], dict[str, Floats]]:
    """The lessons that every policy can read, and each one's margins on them.

    A base model has no implicit reward, so `base` ranks a pair by mean log-probability per token.
    A lone reply's margin is its reward: the policy should find it likelier than its base does.
    """
    examples: dict[str, list[TokenizedExample]] = {}
    for name, policy in policies.items():
        examples[name], _ = policy.renderer(max_length).take(lessons, policy.cap(cap))
        lessons = [example.lesson for example in examples[name]]
    if not lessons:
        return [], {}
    common, margins = set(map(id, lessons)), {}
    signs = torch.tensor([1.0, -1.0][: len(lessons[0].sides)])
    for name, policy in policies.items():
        own = [example for example in examples[name] if id(example.lesson) in common]
        reference = policy.base().log_probs(own, "Scoring with the base model")
        margins[name] = (policy.log_probs(own, f"Scoring with the {name}") - reference) @ signs
        policy.unload()
        if name == "candidate" and len(signs) == 2:
            lengths = torch.tensor([[sum(side.scored) for side in e.sides] for e in own])
            margins["base"] = (reference / lengths) @ signs
    return list(lessons), {name: values.double().numpy() for name, values in margins.items()}
