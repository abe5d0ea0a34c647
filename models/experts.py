"""A mixture of LoRA experts on each feed-forward layer, with soft routing for each token.

The experts are attached by forward hooks, so the model keeps its class and its weights' names.
"""

import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from headwater.models.linear import linear

WEIGHTS = "experts.safetensors"

_SCALE = 2  # alpha over rank, as in the plain adapter
_ATTENTION = re.compile("attn|attention", re.IGNORECASE)


class Experts(nn.Module):
    """The LoRA update `sum over e of p_e B_e A_e h`, with routing weights `p = softmax(R h)`."""

    def __init__(self, down: Tensor, up: Tensor, router: Tensor) -> None:
        """The shapes are [experts * rank, inputs], [outputs, experts * rank], [experts, inputs]."""
        super().__init__()
        self.lora_A, self.lora_B, self.lora_router = map(nn.Parameter, (down, up, router))
        self.recorded_routes: list[Tensor] | None = None

    def forward(self, inputs: Tensor) -> Tensor:
        down, router = self.lora_A, self.lora_router
        projected = linear(inputs, torch.cat([down, router]).to(inputs.dtype))
        routes = projected[..., len(down) :].float().softmax(-1)
        if self.recorded_routes is not None:
            self.recorded_routes.append(routes.flatten(0, -2))
        hidden = projected[..., : len(down)].unflatten(-1, (len(router), -1)) * routes[..., None]
        return linear((_SCALE * hidden).flatten(-2).to(inputs.dtype), self.lora_B.to(inputs.dtype))


def add_experts(model: Any, layers: Mapping[str, Any], count: int, rank: int) -> None:
    """Attach experts to the linear `layers` outside attention. Their update starts at zero."""
    model.requires_grad_(False)
    for name, layer in layers.items():
        if not _ATTENTION.search(name):
            shape = layer.weight.shape
            outputs, inputs = shape if isinstance(layer, nn.Linear) else shape[::-1]
            down, router = (
                nn.init.kaiming_uniform_(torch.empty(rows, inputs), math.sqrt(5))
                for rows in (count * rank, count)
            )
            _attach(layer, Experts(down, torch.zeros(outputs, count * rank), router))


def has_experts(model: nn.Module) -> bool:
    return any(isinstance(module, Experts) for module in model.modules())


def expert_weights(model: nn.Module) -> dict[str, Tensor]:
    return {name: weight for name, weight in model.named_parameters() if ".routed.lora_" in name}


def save_experts(model: nn.Module, folder: Path, origin: Mapping[str, str | None]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    save_file({n: w.detach() for n, w in expert_weights(model).items()}, folder / WEIGHTS)
    (folder / "experts_config.json").write_text(json.dumps({**origin, "scale": _SCALE}, indent=2))


def load_experts(model: Any, folder: Path) -> Any:
    tensors = load_file(folder / WEIGHTS)
    for name in sorted({name.rpartition(".routed.")[0] for name in tensors}):
        weights = (tensors[f"{name}.routed.lora_{suffix}"] for suffix in ("A", "B", "router"))
        _attach(model.get_submodule(name), Experts(*weights))
    return model.requires_grad_(False)


@contextmanager
def recording_routes(model: nn.Module) -> Iterator[list[Tensor]]:
    """Yield a list to which each mixture appends its [tokens, experts] routing weights."""
    routes: list[Tensor] = []
    mixtures = [module for module in model.modules() if isinstance(module, Experts)]
    try:
        for mixture in mixtures:
            mixture.recorded_routes = routes
        yield routes
    finally:
        for mixture in mixtures:
            mixture.recorded_routes = None


def _attach(layer: Any, experts: Experts) -> None:
    layer.routed = experts.to(layer.weight.device)
    layer.register_forward_hook(lambda module, inputs, output: output + module.routed(inputs[0]))
