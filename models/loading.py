"""Load a model's files onto a device, in the number type that suits the device."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers

from headwater.errors import InputError
from headwater.extras import require_extra
from headwater.models.hub import ModelFiles
from headwater.models.linear import accelerate, has_repeatable_bfloat16
from headwater.models.memory import ran_out
from headwater.models.serving.pretrained import best_device, load_weights

# A text is padded to its own length rounded up to this, never to its neighbours' length. The low
# bits of a result depend on the padded length, and a cached value must depend on its text alone.
PAD_MULTIPLE = 16
# Major and minor versions, for the key of whatever is cached from a model's output.
LIBRARY_VERSIONS = [library.__version__.split(".")[:2] for library in (torch, transformers)]
_BFLOAT16_WIDTH = 512
_LARGE_MODEL_BYTES = 2**27  # below this, garbage collection costs more than it frees


def padded_length(length: int) -> int:
    return -(-length // PAD_MULTIPLE) * PAD_MULTIPLE


def choose_device(setting: str) -> torch.device:
    device = best_device() if setting == "auto" else torch.device(setting)
    count = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": torch.mps.device_count()}
    if (device.index or 0) >= count[device.type]:
        raise InputError(f'device is "{setting}", but PyTorch sees no such GPU. Set it to "auto".')
    return device


def gains_from_bfloat16(files: ModelFiles) -> bool:
    """Say whether this CPU trains the model faster in bfloat16.

    It needs instructions for that, and matrices wide enough to repay converting to it and back.
    """
    width = getattr(load_config(files).get_text_config(), "hidden_size", 0)
    return width >= _BFLOAT16_WIDTH and has_repeatable_bfloat16()


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Return a context that multiplies in `dtype`, whatever type the weights are stored in."""
    # Autocast's cache would keep a copy of each weight from before the optimizer's step.
    return torch.autocast(device.type, torch.bfloat16, dtype == torch.bfloat16, cache_enabled=False)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed PyTorch within the block, and restore its random state afterwards."""
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        torch.manual_seed(seed)
        yield


@contextmanager
def one_thread() -> Iterator[None]:
    """Run PyTorch on one thread, since small products' low bits depend on the thread count."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def load_tokenizer(files: ModelFiles) -> Any:
    with _explaining_failure(files):
        return transformers.AutoTokenizer.from_pretrained(files.folder, trust_remote_code=False)


def load_config(files: ModelFiles) -> Any:
    with _explaining_failure(files):
        return transformers.AutoConfig.from_pretrained(files.folder, trust_remote_code=False)


def load_model(
    files: ModelFiles, auto_class: str, device: torch.device, dtype: torch.dtype, **options: Any
) -> Any:
    if sum(file.stat().st_size for file in files.folder.glob("*.safetensors")) > _LARGE_MODEL_BYTES:
        gc.collect()  # an unused model has reference cycles, and would stay in memory
    if files.four_bit:
        require_extra("quantized", "policy.load_in_4bit", "bitsandbytes")
    with _explaining_failure(files):
        model = load_weights(auto_class, files.folder, device, dtype, files.four_bit, **options)
    if device.type == "cpu":
        accelerate(model)
    return model


@contextmanager
def _explaining_failure(files: ModelFiles) -> Iterator[None]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except Exception as error:  # no row is involved yet, so the library's message is safe to show
        cause = str(error).strip().partition("\n")[0][:200]
        remedy = "Check its files, or choose a model of a kind that suits this setting."
        if ran_out(error):
            remedy = "Choose a smaller model or, for the policy, set policy.load_in_4bit = true."
        elif "trust_remote_code" in str(error):
            remedy = "Choose a model that transformers supports without remote code."
        raise InputError(
            f"{files.setting} names {files.reference}, which cannot be loaded ({cause}). {remedy}"
        ) from None
