"""Write a policy as a plain transformers model: its base's files, with other weights."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from peft.tuners.lora import LoraLayer
from torch import Tensor

from headwater.errors import InputError
from headwater.models import experts
from headwater.models.hub import ModelFiles
from headwater.models.loading import load_model
from headwater.models.policy.causal_model import KIND, CausalModel
from headwater.models.serving.probes import QUESTION
from headwater.models.serving.template import PLAIN_TEMPLATE, THINKING_SWITCHES, ChatTemplate

ADAPTER = "adapter"  # the subfolder with the adapter alone
_CPU = torch.device("cpu")
_FLOATS = {"BF16": torch.bfloat16, "F16": torch.float16, "F32": torch.float32}
# The base's files that describe its weights' layout, or the base as a publication.
_NOT_COPIED = ("*.safetensors", "*.safetensors.index.json", "params.json")


def write_merged(policy: CausalModel, target: Path) -> int | None:
    """Write the policy to `target`, and return the rank of its adapter if it has one."""
    base, checkpoint, rank = policy.files, policy.checkpoint, None
    assert checkpoint
    if (checkpoint / experts.WEIGHTS).exists():
        raise InputError(
            "This policy has routed experts, which do not merge into plain weights. Use"
            " `headwater serve`, or load it from the registry."
        )
    dtype = _FLOATS.get(base.number_type(), torch.bfloat16)
    if (config := checkpoint / "adapter_config.json").exists():
        model, rank = _merged(policy, dtype), json.loads(config.read_bytes())["r"]
        (target / ADAPTER).mkdir()
        for file in checkpoint.glob("adapter_*"):
            shutil.copyfile(file, target / ADAPTER / file.name)
    else:
        model = load_model(replace(base, folder=checkpoint), KIND, _CPU, torch.float32)
        for weight in model.parameters():
            weight.data = round_stochastically(weight.data, dtype)
    model.save_pretrained(target)
    _copy_base_files(base, target)
    decoding = {"do_sample": False, "eos_token_id": sorted(policy.stop_tokens)}
    declared = base.read_json("generation_config.json")
    ids = {name: declared[name] for name in ("bos_token_id", "pad_token_id") if name in declared}
    (target / "generation_config.json").write_text(json.dumps(decoding | ids, indent=2))
    if template := _changed_template(policy.replies.template, policy.thinking):
        (target / "chat_template.jinja").write_text(template, "utf-8")
    return rank


def round_stochastically(weight: Tensor, dtype: torch.dtype) -> Tensor:
    """Round each value up or down, at odds that make it right on average.

    Most of an adapter's update is under half a step of bfloat16, and rounding to the nearest
    value would put the base model back.
    """
    nearest = weight.to(dtype)
    error = weight - nearest.float()
    other = torch.nextafter(nearest, torch.where(error > 0, torch.inf, -torch.inf).to(dtype))
    draws = torch.rand(weight.shape, generator=torch.Generator().manual_seed(weight.numel()))
    return torch.where(draws < error / (other.float() - nearest.float()), other, nearest)


def _merged(policy: CausalModel, dtype: torch.dtype) -> Any:
    """Merge the adapter a layer at a time, so that the model is never whole in float32."""
    model = load_model(policy.files, KIND, _CPU, dtype)
    if policy.files.four_bit:  # the adapter was trained on, and judged with, the rounded weights
        model = model.dequantize()
    adapted = PeftModel.from_pretrained(model, policy.checkpoint, torch_device="cpu")
    for layer in adapted.modules():
        if isinstance(layer, LoraLayer):
            weight = getattr(layer.get_base_layer(), getattr(layer, "parameter_name", "weight"))
            weight.data = weight.data.float()
            layer.merge()
            weight.data = round_stochastically(weight.data, dtype)
    return adapted.unload()


def _copy_base_files(base: ModelFiles, target: Path) -> None:
    """Put the base's own files in place, since transformers rewrites them for its newest self."""
    original, saved = (
        base.read_json("config.json"),
        json.loads((target / "config.json").read_bytes()),
    )
    for file in base.files():
        if not any(map(file.match, _NOT_COPIED)):
            shutil.copyfile(file, target / file.name)
    if saved["model_type"] != original["model_type"]:  # only its text model was loaded
        (target / "config.json").write_text(json.dumps(saved, indent=2))
    elif original.pop("quantization_config", None) and "quantization_config" not in saved:
        (target / "config.json").write_text(json.dumps(original, indent=2))


def _changed_template(template: ChatTemplate, thinking: bool) -> str | None:
    """Return a template that thinks as the judged policy did, unless the base's already does."""
    tokenizer = template.tokenizer
    if not tokenizer.chat_template:
        return PLAIN_TEMPLATE
    if template.render([QUESTION], None, None, True) == template.render(
        [QUESTION], None, thinking, True
    ):
        return None
    value = json.dumps(thinking)
    defaults = (f"{{%- set {name} = {name} | default({value}) -%}}" for name in THINKING_SWITCHES)
    return "".join(defaults) + str(tokenizer.get_chat_template())
