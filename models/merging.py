"""Merge separately trained LoRA adapters into one that PEFT loads.

Stacking the factors is exact: [B1 B2] [A1; A2] = B1 A1 + B2 A2. Averaging them would not be.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

from headwater.models.weights import Tensors

Reduction = Literal["sum", "mean"]


def merge(shards: Sequence[Tensors], reduction: Reduction = "mean", rank: int = -1) -> Tensors:
    """Stack the shards' LoRA factors, and average every other tensor, such as a head."""

    def combined(name: str) -> NDArray[Any]:
        arrays = [shard[name] for shard in shards]
        if ".lora_A." in name:
            # A mixture of experts has `rank` rows for each expert, which must stay together.
            experts, width = max(1, len(arrays[0]) // rank), arrays[0].shape[1]
            return np.hstack([array.reshape(experts, -1) for array in arrays]).reshape(-1, width)
        if ".lora_B." in name:
            return np.hstack(arrays) / np.float32(len(arrays) if reduction == "mean" else 1)
        return np.asarray(np.mean(arrays, axis=0))

    return {name: np.ascontiguousarray(combined(name)) for name in shards[0]}


def save_merged(shards: Sequence[Tensors], reduction: Reduction, folder: Path) -> Tensors:
    """Overwrite the one shard's adapter that is saved in `folder` with the merge of all shards."""
    if len(shards) == 1:
        return shards[0]
    config = json.loads((path := folder / "adapter_config.json").read_bytes())
    tensors = merge(shards, reduction, config["r"])
    wider = {name: config[name] * len(shards) for name in ("r", "lora_alpha")}
    path.write_text(json.dumps(config | wider, indent=2))
    save_file(dict(tensors), folder / "adapter_model.safetensors", {"format": "pt"})
    return tensors
