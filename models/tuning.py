"""Which weights train, and how they are stored: a PEFT adapter, experts, or a whole model."""

import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model, get_peft_model_state_dict
from torch import Tensor

from headwater.errors import InputError
from headwater.models.experts import (
    WEIGHTS,
    add_experts,
    has_experts,
    load_experts,
    save_experts,
    weights_of_experts,
)
from headwater.models.hub import ModelFiles
from headwater.models.layers import stack_of
from headwater.models.loading import dtype_for, load_model, seeded
from headwater.models.lora import fuse
from headwater.models.weights import Tensors
from headwater.settings.training import TrainingSettings

_TASKS = {"AutoModelForCausalLM": "CAUSAL_LM", "AutoModelForSequenceClassification": "SEQ_CLS"}
_HEADS = ("pooler", "pre_classifier", "head", "classifier", "score")
_ADAPTER = "adapter_config.json"


def make_trainable(
    model: Any, kind: str, settings: TrainingSettings, seed: int, experts: int | None = None
) -> Any:
    """It stays in evaluation mode: dropout would make a ratio of probabilities noisy.

    Small updates vanish in bfloat16, so weights that train are float32, and autocast rounds them.
    """
    name, layers = stack_of(model)
    if settings.layers and settings.layers > len(layers):
        raise InputError(f"layers is {settings.layers}, and the model has {len(layers)}. Lower it.")
    upper = [f"{name}.{at}." for at in range(len(layers))][-(settings.layers or 0) :]
    if settings.weights == "all":
        model.requires_grad_()  # merging an adapter leaves every weight frozen
        if settings.layers:
            for weight_name, weight in model.base_model.named_parameters(model.base_model_prefix):
                weight.requires_grad_(weight_name.startswith(tuple(upper)))
        return model
    targets = {
        re.sub(r"^\d+\.", "", module_name)
        for module_name, module in layers.named_modules()
        if type(module).__name__ in ("Linear", "Conv1D")
    }
    names = [layer + target for layer in upper for target in targets]
    if experts:
        with seeded(seed):
            linear = {n: m for n, m in model.named_modules() if n in names}
            add_experts(model, linear, experts, settings.rank)
        if not has_experts(model):
            raise InputError("The model has no feed-forward layer that experts fit. Unset experts.")
        return model
    # A classifier's head and pooler are new, or may be, so they train and are stored whole.
    parts = [*model.named_children(), *model.base_model.named_children()]
    heads = [n for n, part in parts if n in _HEADS and any(True for _ in part.parameters())]
    config = LoraConfig(
        task_type=_TASKS[kind],
        r=settings.rank,
        lora_alpha=2 * settings.rank,
        target_modules=names or "all-linear",
        modules_to_save=heads if _TASKS[kind] == "SEQ_CLS" else None,
    )
    with seeded(seed), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # PEFT corrects it for GPT-2 itself
        tuned = get_peft_model(model, config).eval()
    for weight in tuned.parameters():
        weight.data = weight.data.float() if weight.requires_grad else weight.data
    fuse(tuned)
    return tuned


def load_checkpoint(
    base: ModelFiles,
    folder: Path,
    kind: str,
    device: torch.device,
    exact: bool = False,
    **options: Any,
) -> Any:
    """As its users will. `exact` keeps every bit, where the device would take a shorter type."""
    dtype = torch.float32 if exact else dtype_for(device)
    if (folder / WEIGHTS).exists():
        return load_experts(load_model(base, kind, device, dtype, **options), folder)
    if not (folder / _ADAPTER).exists():
        own = ModelFiles(base.setting, str(folder), None, folder)
        return load_model(own, kind, device, dtype)
    model = PeftModel.from_pretrained(load_model(base, kind, device, dtype, **options), folder)
    fuse(model)
    return model.eval()


def reopened(model: Any) -> Any:
    """An adapter that was loaded to be used, made to train again."""
    for name, weight in model.named_parameters():
        if ".lora_" in name:
            weight.data = weight.data.float()
            weight.requires_grad_()
    return model


def has_adapter(model: Any) -> bool:
    return isinstance(model, PeftModel) or has_experts(model)


def trainable(model: Any) -> dict[str, Tensor]:
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}


@contextmanager
def set_back(weights: Mapping[str, Tensor], state: Mapping[str, Tensor]) -> Iterator[None]:
    """For a while, and without gradients. No weight is copied."""
    now = {name: weight.data for name, weight in weights.items()}
    try:
        for name, weight in weights.items():
            weight.data = state[name]
        with torch.no_grad():
            yield
    finally:
        for name, weight in weights.items():
            weight.data = now[name]


def merged(model: Any) -> Any:
    """Experts stay as they are, since what they add depends on the token."""
    return model.merge_and_unload() if isinstance(model, PeftModel) else model


def unwrapped(model: Any) -> Any:
    """The transformers model, with any adapter still in its layers."""
    return model.get_base_model() if isinstance(model, PeftModel) else model


def tensors_of(model: Any) -> Tensors:
    if isinstance(model, PeftModel):
        state = get_peft_model_state_dict(model, save_embedding_layers=False)
    else:
        state = weights_of_experts(model) or dict(model.named_parameters())
    return {name: tensor.detach().float().cpu().numpy() for name, tensor in state.items()}


def save(model: Any, tokenizer: Any, base: ModelFiles, folder: Path) -> None:
    if has_experts(model):
        save_experts(model, folder, {"base": base.reference, "revision": base.revision})
        return
    if not isinstance(model, PeftModel):
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return
    config = model.peft_config["default"]
    config.base_model_name_or_path, config.revision = base.reference, base.revision
    config.target_modules = sorted(config.target_modules)
    model.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink(missing_ok=True)  # an empty model card
