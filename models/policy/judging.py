"""Score held-out pairs by each policy's implicit reward: its log-probability less its base's."""

from collections.abc import Mapping, Sequence

import torch

from headwater.models.policy.language_model import LanguageModel
from headwater.models.policy.losses import implicit_margins
from headwater.models.policy.rendering import Example
from headwater.records import Pair
from headwater.statistics import Floats


def judge_policies(
    policies: Mapping[str, LanguageModel], pairs: Sequence[Pair], max_length: int, cap: int | None
) -> tuple[list[Pair], dict[str, Floats]]:
    """The pairs that every policy can read, and each one's margins on them.

    A base model has no implicit reward, so `base` ranks by mean log-probability per token.
    """
    examples: dict[str, list[Example]] = {}
    for name, policy in policies.items():
        examples[name], _ = policy.renderer(max_length).take(pairs, policy.cap(cap))
        pairs = [example.pair for example in examples[name]]
    if not pairs:
        return [], {}
    common, margins = {pair.id for pair in pairs}, {}
    for name, policy in policies.items():
        own = [example for example in examples[name] if example.pair.id in common]
        reference = policy.variant(adapter=False).log_probs(own, "Scoring with the base model")
        tuned = policy.variant(adapter=True).log_probs(own, f"Scoring with the {name}")
        margins[name] = implicit_margins(tuned, reference, beta=1.0)  # beta changes no ranking
        if name == "candidate":
            per_token = reference / torch.tensor([[sum(b.scored) for b in e.branches] for e in own])
            margins["base"] = per_token[:, 0] - per_token[:, 1]
    return list(pairs), {name: values.double().numpy() for name, values in margins.items()}
