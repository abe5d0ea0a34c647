"""LoRA adapters, in PEFT's format."""

import warnings
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model, get_peft_model_state_dict

from headwater.models.hub import ModelFiles
from headwater.models.weights import Tensors


def attach(model: Any, rank: int, seed: int) -> Any:
    """A new adapter, which leaves the model's output as it was."""
    config = LoraConfig(
        task_type="CAUSAL_LM", r=rank, lora_alpha=2 * rank, target_modules="all-linear"
    )
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # PEFT corrects it for GPT-2 itself
        torch.manual_seed(seed)
        return get_peft_model(model, config).eval()  # dropout would make DPO's ratio noisy


def restore(model: Any, folder: Path) -> Any:
    return PeftModel.from_pretrained(model, folder).eval()


def tensors_of(model: Any) -> Tensors:
    state = get_peft_model_state_dict(model, save_embedding_layers=False)
    return {name: tensor.detach().float().cpu().numpy() for name, tensor in state.items()}


def save(model: Any, base: ModelFiles, folder: Path) -> None:
    config = model.peft_config["default"]
    config.base_model_name_or_path, config.revision = base.reference, base.revision
    config.target_modules = sorted(config.target_modules)
    model.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink(missing_ok=True)  # an empty model card
