"""Load a pretrained model in one way for training, judging and serving."""

import logging
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import transformers

_MOST_OF_A_GPU = 0.7  # larger weights leave one GPU too little room to work in


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def dtype_for(device: torch.device) -> torch.dtype:
    """Return the number type to judge and serve in: bfloat16 on a GPU that has it, else float32."""
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if has_bfloat16 else torch.float32
    return torch.bfloat16 if device.type == "mps" else torch.float32


def load_weights(
    auto_class: str,
    source: str | Path,
    device: torch.device,
    dtype: torch.dtype,
    four_bit: bool = False,
    revision: str | None = None,
    **options: Any,
) -> Any:
    """Load a model onto the device, or across all the GPUs if it is too large for one."""
    if four_bit or "peft" in sys.modules:  # PEFT imports it whenever it is installed
        import_bitsandbytes()
    origin = {"revision": revision, "trust_remote_code": False}
    config = transformers.AutoConfig.from_pretrained(source, **origin)
    is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    if auto_class == "AutoModelForCausalLM" and config.sub_configs and not is_causal:
        auto_class = "AutoModelForImageTextToText"  # a chat model that also takes images
    loader = getattr(transformers, auto_class)
    if four_bit:
        options["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype
        )
    if device == torch.device("cuda") and torch.cuda.device_count() > 1:
        with torch.device("meta"):
            size = loader.from_config(config).num_parameters() * (
                0.6 if four_bit else dtype.itemsize
            )
        gpus = range(torch.cuda.device_count())
        memory = {gpu: torch.cuda.get_device_properties(gpu).total_memory for gpu in gpus}
        if size > _MOST_OF_A_GPU * memory[0]:  # Accelerate gives each GPU some of the layers
            options |= {"device_map": "balanced", "max_memory": memory}
    options = {"device_map": {"": device}, "dtype": dtype, "use_safetensors": True} | options
    model = loader.from_pretrained(source, **origin, **options).eval()
    for layer in model.modules() if four_bit else ():
        # bitsandbytes would repack the weights for inference, after which they pass no gradient.
        layer.support_avx512bf16_for_cpu = False
    return model


def import_bitsandbytes() -> None:
    """Import it without `kernels`, through which it would fetch code from the Hub and run it."""
    if "bitsandbytes" in sys.modules or not find_spec("bitsandbytes"):
        return
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
    modules: dict[str, Any] = sys.modules
    kernels, modules["kernels"] = modules.get("kernels"), None
    try:
        import_module("bitsandbytes")
    finally:
        modules.update(kernels=kernels) if kernels else modules.pop("kernels")
