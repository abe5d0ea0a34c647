"""Score held-out examples by a policy's implicit reward: its log-probability minus its base's."""

from collections.abc import Mapping, Sequence

import torch

from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.rendering import TokenizedExample
from headwater.records.examples import Example
from headwater.stats.intervals import Floats


def judge_policies(
    policies: Mapping[str, CausalModel],
    examples: Sequence[Example],
    max_length: int,
    cap: int | None,
) -> tuple[list[Example], dict[str, Floats]]:
    """Return the examples that every policy can read, and each policy's margins on them.

    A base model has no implicit reward, so `base` ranks a pair by mean log-probability per token.
    A single reply's margin is its reward: the policy should find it likelier than its base does.
    """
    tokenized: dict[str, list[TokenizedExample]] = {}
    for name, policy in policies.items():
        tokenized[name], _ = policy.renderer(max_length).take(examples, policy.cap(cap))
        examples = [example.raw for example in tokenized[name]]
    if not examples:
        return [], {}
    common, margins = set(map(id, examples)), {}
    signs = torch.tensor([1.0, -1.0][: len(examples[0].sides)])
    for name, policy in policies.items():
        shared = [example for example in tokenized[name] if id(example.raw) in common]
        reference = policy.base().log_probs(shared, "Scoring with the base model")
        margins[name] = (policy.log_probs(shared, f"Scoring with the {name}") - reference) @ signs
        policy.unload()
        if name == "candidate" and len(signs) == 2:
            lengths = torch.tensor([example.lengths for example in shared])
            margins["base"] = (reference / lengths) @ signs
    return list(examples), {name: values.double().numpy() for name, values in margins.items()}
