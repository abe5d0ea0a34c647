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
from headwater.models import experts
from headwater.models.hub import ModelFiles
from headwater.models.layers import layer_stack
from headwater.models.loading import load_model, seeded
from headwater.models.lora import fuse
from headwater.models.serving.pretrained import dtype_for, import_bitsandbytes
from headwater.models.weights import Tensors
from headwater.settings.training import TrainingSettings

_TASKS = {"AutoModelForCausalLM": "CAUSAL_LM", "AutoModelForSequenceClassification": "SEQ_CLS"}
_HEADS = ("pooler", "pre_classifier", "head", "classifier", "score")
_ADAPTER = "adapter_config.json"


def make_trainable(
    model: Any, kind: str, settings: TrainingSettings, seed: int, expert_count: int | None = None
) -> Any:
    """Return the model with an adapter or experts added, or with its own weights unfrozen.

    It stays in evaluation mode, as dropout would make a ratio of probabilities noisy. The weights
    that train are float32, as small updates vanish in bfloat16; autocast rounds them when used.
    """
    name, layers = layer_stack(model)
    if settings.layers and settings.layers > len(layers):
        raise InputError(f"layers is {settings.layers}, and the model has {len(layers)}. Lower it.")
    upper = [f"{name}.{index}." for index in range(len(layers))][-(settings.layers or 0) :]
    if settings.weights == "all":
        model.requires_grad_()  # merging an adapter leaves every weight frozen
        if settings.layers:
            for weight_name, weight in model.base_model.named_parameters(model.base_model_prefix):
                weight.requires_grad_(weight_name.startswith(tuple(upper)))
        return model
    targets = {
        re.sub(r"^\d+\.", "", module_name)
        for module_name, module in layers.named_modules()
        if type(module).__name__ in ("Linear", "Linear4bit", "Conv1D")
    }
    names = [layer + target for layer in upper for target in targets]
    if expert_count:
        with seeded(seed):
            linear = {n: m for n, m in model.named_modules() if n in names}
            experts.add_experts(model, linear, expert_count, settings.rank)
        if not experts.has_experts(model):
            raise InputError("The model has no feed-forward layer that experts fit. Unset experts.")
        return model
    # A mixture of experts keeps each kind of linear layer as one [experts, rows, columns] weight.
    stacked = [
        f"{name}.{weight_name}"
        for weight_name, weight in layers.named_parameters()
        if weight.ndim == 3 and ".experts." in weight_name
    ]
    # A classifier's head and pooler are new, or may be, so they train and are stored whole.
    children = [*model.named_children(), *model.base_model.named_children()]
    heads = [n for n, child in children if n in _HEADS and list(child.parameters())]
    config = LoraConfig(
        task_type=_TASKS[kind],
        r=settings.rank,
        lora_alpha=2 * settings.rank,
        target_modules=names or "all-linear",
        target_parameters=[weight for weight in stacked if weight.startswith(tuple(upper))] or None,
        modules_to_save=heads if _TASKS[kind] == "SEQ_CLS" else None,
    )
    import_bitsandbytes()  # before PEFT does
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
    """Load experts, an adapter or a whole model from `folder`. `exact` forces float32."""
    dtype = torch.float32 if exact else dtype_for(device)

    def load_base() -> Any:
        model = load_model(base, kind, device, dtype, **options)
        return model.dequantize() if exact and base.four_bit else model

    if (folder / experts.WEIGHTS).exists():
        return experts.load_experts(load_base(), folder)
    if not (folder / _ADAPTER).exists():
        files = ModelFiles(base.setting, str(folder), None, folder)
        return load_model(files, kind, device, dtype)
    model = PeftModel.from_pretrained(load_base(), folder)
    fuse(model)
    return model.eval()


def unfreeze_adapter(model: Any) -> Any:
    """Make a loaded adapter's weights trainable again."""
    for name, weight in model.named_parameters():
        if ".lora_" in name:
            weight.data = weight.data.float()
            weight.requires_grad_()
    return model


def has_adapter(model: Any) -> bool:
    return isinstance(model, PeftModel) or experts.has_experts(model)


def trainable_weights(model: Any) -> dict[str, Tensor]:
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}


@contextmanager
def swapped_weights(weights: Mapping[str, Tensor], state: Mapping[str, Tensor]) -> Iterator[None]:
    """Swap `state` in for the weights within the block, without gradients or copying."""
    current = {name: weight.data for name, weight in weights.items()}
    try:
        for name, weight in weights.items():
            weight.data = state[name]
        with torch.no_grad():
            yield
    finally:
        for name, weight in weights.items():
            weight.data = current[name]


def merged(model: Any) -> Any:
    """Merge any adapter into the weights. Experts stay, since their update depends on the token."""
    return model.merge_and_unload() if isinstance(model, PeftModel) else model


def unwrapped(model: Any) -> Any:
    """Return the transformers model inside a PEFT wrapper, with any adapter still in its layers."""
    return model.get_base_model() if isinstance(model, PeftModel) else model


def tensors_of(model: Any) -> Tensors:
    """Return the weights that a checkpoint stores, as float32 arrays."""
    if isinstance(model, PeftModel):
        state = get_peft_model_state_dict(model, save_embedding_layers=False)
    else:
        state = experts.expert_weights(model) or dict(model.named_parameters())
    return {name: tensor.detach().float().cpu().numpy() for name, tensor in state.items()}


def save(model: Any, tokenizer: Any, base: ModelFiles, folder: Path) -> None:
    """Save the experts, the adapter, or else the whole model with its tokenizer."""
    if experts.has_experts(model):
        experts.save_experts(model, folder, {"base": base.reference, "revision": base.revision})
    elif isinstance(model, PeftModel):
        config = model.peft_config["default"]
        config.base_model_name_or_path, config.revision = base.reference, base.revision
        config.target_modules = sorted(config.target_modules)
        model.save_pretrained(folder, save_embedding_layers=False)
        (folder / "README.md").unlink(missing_ok=True)  # an empty model card
    else:
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
