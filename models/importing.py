"""Take in a checkpoint that another trainer wrote: a LoRA adapter, or a whole model.

Only weights and their configuration are copied. A policy is judged and served with its base's
tokenizer and chat template, so a checkpoint that was trained with others is refused.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft.tuners.lora import LoraLayer

from headwater.errors import InputError
from headwater.models.hub import ModelFiles
from headwater.models.loading import load_config, load_tokenizer
from headwater.models.policy.causal_model import KIND
from headwater.models.tuning import load_checkpoint, tensors_of
from headwater.models.weights import ADAPTER_WEIGHTS, Tensors

_ADAPTER = "adapter_config.json"
_WHOLE_MODEL = ("config.json", "model*.safetensors", "model.safetensors.index.json")
_SHAPE = ("model_type", "hidden_size", "num_hidden_layers", "vocab_size")
_PROBE = [{"role": "user", "content": "Hello?"}, {"role": "assistant", "content": "Hello."}]


def copy_checkpoint(source: ModelFiles, base: ModelFiles, target: Path) -> None:
    """Copy a checkpoint's weights into `target`, if they fit the base model."""
    folder = source.folder
    if (folder / _ADAPTER).exists() and (folder / ADAPTER_WEIGHTS).exists():
        config = source.read_json(_ADAPTER)
        if not isinstance(config, dict) or config.get("peft_type") != "LORA":
            raise InputError(f"{source.setting} is an adapter, but not LoRA. Merge it first.")
        origin = {"base_model_name_or_path": base.reference, "revision": base.revision}
        (target / _ADAPTER).write_text(json.dumps(config | origin | {"auto_mapping": None}))
        shutil.copyfile(folder / ADAPTER_WEIGHTS, target / ADAPTER_WEIGHTS)
    elif (folder / "config.json").exists() and any(folder.glob("model*.safetensors")):
        _require_same_shape(source, base)
        for file in (file for pattern in _WHOLE_MODEL for file in folder.glob(pattern)):
            shutil.copyfile(file, target / file.name)
    else:
        raise InputError(
            f"{source.setting} holds neither a LoRA adapter nor a model in safetensors. Save one"
            " there with save_pretrained(); Headwater does not load pickled weights."
        )
    if (folder / "tokenizer_config.json").exists():
        _require_same_tokenizer(source, base)


def declared_base(source: ModelFiles) -> str | None:
    """Return the name or path of the model that an adapter says it was trained from."""
    config = source.read_json(_ADAPTER)
    return config.get("base_model_name_or_path") if isinstance(config, dict) else None


def loaded_weights(base: ModelFiles, folder: Path, device: torch.device) -> Tensors:
    """Load a copied checkpoint, and return its tensors with each adapter layer's scale."""
    try:
        model = load_checkpoint(base, folder, KIND, device, exact=not (folder / _ADAPTER).exists())
    except InputError:
        raise
    except Exception as error:  # no row is involved, so the library's message is safe to show
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"The checkpoint does not load onto {base.reference} ({cause}). Check that its files"
            " are whole, and that policy.model is the model that it was trained from."
        ) from None
    layers = (layer for layer in model.modules() if isinstance(layer, LoraLayer))
    scales = np.array([scale for layer in layers for scale in layer.scaling.values()])
    return {**tensors_of(model), "scales": scales}


def _require_same_shape(source: ModelFiles, base: ModelFiles) -> None:
    ours, theirs = (load_config(files).get_text_config() for files in (base, source))
    for name in _SHAPE:
        if getattr(ours, name, None) != getattr(theirs, name, None):
            raise InputError(
                f"{source.setting} differs from {base.reference} in its {name}. Set policy.model"
                " to the model that it was trained from."
            )


def _require_same_tokenizer(source: ModelFiles, base: ModelFiles) -> None:
    def rendered(tokenizer: Any) -> Any:
        return tokenizer.chat_template and tokenizer.apply_chat_template(_PROBE, tokenize=False)

    ours, theirs = load_tokenizer(base), load_tokenizer(source)
    if not ours.get_vocab().items() <= theirs.get_vocab().items():
        difference = "vocabulary"
    elif theirs.chat_template and rendered(ours) != rendered(theirs):
        difference = "chat template"
    else:
        return
    raise InputError(
        f"{source.setting} has another {difference} than {base.reference}, with whose own it would"
        " be judged and served. Train with that one, or set policy.model to a copy that has yours."
    )
