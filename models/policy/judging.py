"""Score held-out examples by a policy's implicit reward: its log-probability minus its base's."""

from collections.abc import Mapping, Sequence

import torch

from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.rendering import TokenizedExample
from headwater.records.examples import Example
from headwater.stats.intervals import Floats


def judge_policies(
    policies: Mapping[str, CausalModel], examples: Sequence[Example], max_length: int | None
) -> tuple[list[Example], dict[str, Floats]]:
    """Return the examples that every policy can read, and each policy's scores of them.

    They must be all pairs or all replies. A pair's score is its chosen side's minus the other's.
    Scores are per token. Any tuning makes other models' text a little less likely, so a sum would
    favour the shorter reply. A base model has no implicit reward, and scores by log-probability.
    """
    tokenized: dict[str, list[TokenizedExample]] = {}
    for name, policy in policies.items():
        tokenized[name], _ = policy.renderer(max_length).take(examples, None)
        examples = [example.raw for example in tokenized[name]]
    if not examples:
        return [], {}
    common, scores = set(map(id, examples)), {}
    signs = torch.tensor([1.0, -1.0][: len(examples[0].sides)])
    for name, policy in policies.items():
        shared = [example for example in tokenized[name] if id(example.raw) in common]
        reference = policy.base().log_probs(shared, "Scoring with the base model")
        tuned = policy.log_probs(shared, f"Scoring with the {name}")
        policy.unload()
        lengths = torch.tensor([example.lengths for example in shared])
        scores[name] = ((tuned - reference) / lengths) @ signs
        if name == "candidate":
            scores["base"] = (reference / lengths) @ signs
    return list(examples), {name: values.double().numpy() for name, values in scores.items()}
