"""Merge adapters that were trained apart into one that PEFT loads.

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

How = Literal["sum", "mean"]


def merge(shards: Sequence[Tensors], how: How = "mean") -> Tensors:
    """Whatever is not an adapter's factor, such as a head, is averaged."""

    def combined(name: str) -> NDArray[Any]:
        own = [shard[name] for shard in shards]
        if ".lora_A." in name:
            return np.vstack(own)
        if ".lora_B." in name:
            return np.hstack(own) / np.float32(len(own) if how == "mean" else 1)
        return np.asarray(np.mean(own, axis=0))

    return {name: np.ascontiguousarray(combined(name)) for name in shards[0]}


def save_merged(shards: Sequence[Tensors], how: How, folder: Path) -> Tensors:
    """`folder` holds one of the shards, and is left holding them all."""
    if len(shards) == 1:
        return shards[0]
    tensors, path = merge(shards, how), folder / "adapter_config.json"
    config = json.loads(path.read_bytes())
    wider = {name: config[name] * len(shards) for name in ("r", "lora_alpha")}
    path.write_text(json.dumps(config | wider, indent=2))
    save_file(dict(tensors), folder / "adapter_model.safetensors", {"format": "pt"})
    return tensors
