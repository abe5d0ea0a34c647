"""Merge separately trained LoRA adapters into one that PEFT loads, at a bounded rank.

Stacking the factors adds the updates exactly: [B1 B2] [A1; A2] = B1 A1 + B2 A2. A sum that is too
wide is cut to its leading singular vectors. That loses little, since all the adapters start from
the same A. Only one layer's factors are in memory at a time.

Shards that learn the same thing overshoot when added, and shards that learn different things fade
when averaged. So `auto` scales the sum by the updates' squared norms over that of their sum, which
gives the mean of equal updates and the sum of orthogonal ones.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file
from threadpoolctl import threadpool_limits

from headwater.models.weights import ADAPTER_WEIGHTS, Tensors
from headwater.progress import Progress

Reduction = Literal["auto", "sum", "mean"]
Array = NDArray[Any]

MAX_RANK = 16  # the most that vLLM serves by default. A wider adapter keeps its own rank
_POWER_ITERATIONS = 3


def merge(shards: Sequence[Tensors], reduction: Reduction, rank: int) -> tuple[Tensors, int]:
    """Add up the LoRA updates and average any other tensor, such as a head. Return the rank too."""
    merged_rank, merged = min(rank * len(shards), max(rank, MAX_RANK)), dict[str, Array]()
    names = [name for name in shards[0] if ".lora_B." not in name]
    apart = together = 0.0  # squared norms: of each update, and of their sum
    progress = Progress(f"Merging {len(shards):,} shards", len(names))
    with threadpool_limits(1):  # the low bits of a product depend on the number of threads
        for name in names:
            if ".lora_A." in name:
                up_name = name.replace(".lora_A.", ".lora_B.")
                ups, downs = zip(
                    *(_factors(s[up_name], s[name], rank) for s in shards), strict=True
                )
                up, down = np.concatenate(ups, axis=2), np.concatenate(downs, axis=1)
                if merged_rank < rank * len(shards):
                    up, down = _truncated(up, down, merged_rank)
                apart += sum(map(_squared_norm, ups, downs))
                together += _squared_norm(up, down)
                merged[up_name] = up.transpose(1, 2, 0).reshape(up.shape[1], -1)
                merged[name] = down.reshape(-1, down.shape[2])
            else:
                merged[name] = np.mean([shard[name] for shard in shards], axis=0)
            progress.advance()
    scales = {"sum": 1, "mean": 1 / len(shards), "auto": apart / max(together, apart, 1e-30)}
    for name in merged:
        scale = scales[reduction] if ".lora_B." in name else 1
        merged[name] = np.ascontiguousarray(merged[name] * np.float32(scale))
    return merged, merged_rank


def save_merged(shards: Sequence[Tensors], reduction: Reduction, folder: Path) -> Tensors:
    """Overwrite the one shard's adapter that is saved in `folder` with the merge of all shards."""
    if len(shards) == 1:
        return shards[0]
    config = json.loads((path := folder / "adapter_config.json").read_bytes())
    tensors, rank = merge(shards, reduction, config["r"])
    wider = {"r": rank, "lora_alpha": config["lora_alpha"] * rank // config["r"]}
    path.write_text(json.dumps(config | wider, indent=2))
    save_file(dict(tensors), folder / ADAPTER_WEIGHTS, {"format": "pt"})
    return tensors


def _factors(up: Array, down: Array, rank: int) -> tuple[Array, Array]:
    """Shape a layer's factors as [experts, outputs, rank] and [experts, rank, inputs]."""
    return up.reshape(len(up), rank, -1).transpose(2, 0, 1), down.reshape(-1, rank, down.shape[1])


def _truncated(up: Array, down: Array, rank: int) -> tuple[Array, Array]:
    """Approximate `up @ down` at a rank without forming it, by a seeded randomized SVD."""
    basis = np.random.default_rng(0).standard_normal((down.shape[2], 2 * rank), np.float32)
    for _ in range(_POWER_ITERATIONS):
        outputs = np.linalg.qr(up @ (down @ basis)).Q
        basis = np.linalg.qr(_transposed(_transposed(outputs) @ up @ down)).Q
    left, values, right = np.linalg.svd(up @ (down @ basis), full_matrices=False)
    up, down = left * values[:, None], right @ _transposed(basis)
    spare, none = (0, max(0, rank - values.shape[1])), (0, 0)  # a layer may be that narrow
    up, down = up[..., :rank], down[:, :rank]
    return np.pad(up, [none, none, spare]), np.pad(down, [none, spare, none])


def _squared_norm(up: Array, down: Array) -> float:
    """Return the squared Frobenius norm of `up @ down`, without forming it."""
    return float(((_transposed(up) @ up) * (down @ _transposed(down))).sum())


def _transposed(matrices: Array) -> Array:
    return matrices.swapaxes(-1, -2)
