"""Count the peak memory of a DPO step on Llama-3.1-8B's shapes, with fake tensors.

    python benchmarks/memory.py --gib 24

No weights are needed, and nothing is computed. The passes are those for a GPU of the given size,
in bfloat16 with the default adapter. Every live tensor is counted, with the optimizer's state,
but not a GPU's own runtime, its kernels' workspaces or fragmentation.
"""

import argparse
import weakref
from unittest.mock import patch

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoModelForCausalLM, LlamaConfig

from headwater.models import memory
from headwater.models.policy import attention, head, scoring
from headwater.models.policy.causal_model import KIND
from headwater.models.policy.losses import dpo_loss
from headwater.models.policy.packing import examples_of, sequences_of, side_sums
from headwater.models.policy.rendering import TokenizedExample, TokenizedSequence
from headwater.models.tuning import make_trainable, unwrapped
from headwater.settings.training import PolicySettings

LLAMA_8B = LlamaConfig(
    vocab_size=128256,
    hidden_size=4096,
    intermediate_size=14336,
    num_hidden_layers=32,
    num_attention_heads=32,
    num_key_value_heads=8,
    max_position_embeddings=131072,
)
# Prompts, pairs for each prompt, and the tokens in a prompt and in a reply.
STEPS = {
    "4 pairs of 4,096 tokens, half of them the prompt": (4, 1, 2048, 2048),
    "4 pairs of 4,096 tokens, nearly all the reply": (4, 1, 16, 4080),
    "16 pairs of 700-token replies to one prompt": (1, 16, 300, 700),
    "4 pairs of 400 tokens": (4, 1, 200, 200),
}


class PeakMemory(TorchDispatchMode):
    """Adds up the storage of every tensor that an operation returns, until it is freed."""

    def __init__(self, held: list) -> None:
        super().__init__()
        self.sizes, self.now, self.peak = {}, 0, 0
        self.note(held)

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.note(result := operation(*args, **kwargs or {}))
        return result

    def note(self, tensors) -> None:
        for tensor in filter(torch.is_tensor, tree_leaves(tensors)):
            if id(storage := tensor.untyped_storage()) not in self.sizes:
                self.sizes[id(storage)] = storage.nbytes()
                self.now += storage.nbytes()
                weakref.finalize(storage, self.free, id(storage))
        self.peak = max(self.peak, self.now)

    def free(self, key: int) -> None:
        self.now -= self.sizes.pop(key)


def groups_of(prompts: int, pairs: int, prompt_length: int, reply_length: int) -> list:
    def side(prompt: int, reply: int) -> tuple:
        return (TokenizedSequence.join([prompt] * prompt_length, [100 + reply] * reply_length),)

    return [
        [TokenizedExample(None, (side(p, 2 * n), side(p, 2 * n + 1))) for n in range(pairs)]
        for p in range(prompts)
    ]


def gpu_slices(states: torch.Tensor, weight: torch.Tensor) -> list[slice]:
    size = max(2048, head._LOGITS_ON_A_GPU // len(states))
    return [slice(start, start + size) for start in range(0, len(weight), size)]


def count(config: LlamaConfig, steps: dict, gib: float) -> dict[str, tuple[int, float]]:
    """Return each step's number of passes, and its peak in GiB."""
    with (
        FakeTensorMode(allow_non_fake_inputs=True),
        patch.object(memory, "total_bytes", lambda _: gib * 2**30),
        patch.object(head, "_slices", gpu_slices),
        patch.object(attention, "_SHORT", 0),
        patch.object(attention, "causal_lower_right", lambda *_: None),  # a GPU builds no mask
        patch.object(scoring, "plain_log_probs"),
        patch.object(scoring.Scorer, "_passes_probe", lambda *_: True),  # it needs real values
        patch.object(torch.nn.Module, "_apply", lambda module, *_, **__: module),
    ):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        model = unwrapped(make_trainable(model, KIND, PolicySettings(), seed=0))
        scorer = scoring.Scorer(model)
        scorer.budget.device_type = "cuda"
        trained = [weight for weight in model.parameters() if weight.requires_grad]
        moments = [torch.zeros_like(weight) for weight in trained * 2]
        results = {}
        for name, shape in steps.items():
            passes = list(scorer.budget.passes(groups_of(*shape)))
            model.zero_grad()
            with PeakMemory([*model.parameters(), *moments]) as tracker:
                for examples in map(examples_of, passes[:2]):  # the others are no larger
                    scores = side_sums(examples, scorer(sequences_of(examples)))
                    dpo_loss(scores, torch.zeros_like(scores), 0.1).sum().backward()
            results[name] = len(passes), tracker.peak / 2**30
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gib", type=float, default=24, help="the GPU's memory")
    for name, (passes, peak) in count(LLAMA_8B, STEPS, parser.parse_args().gib).items():
        print(f"{name:<52} {passes:2} passes  {peak:5.1f} GiB")
