"""Load a model's files onto a device, in the number type that suits the device."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import transformers

from headwater.errors import InputError
from headwater.models.hub import ModelFiles
from headwater.models.linear import accelerate

# A text is padded to its own length rounded up to this, never to its neighbours' length. The low
# bits of a result depend on the padded length, and a cached value must depend on its text alone.
PAD_MULTIPLE = 16
# Major and minor versions, for the key of whatever is cached from a model's output.
LIBRARY_VERSIONS = [library.__version__.split(".")[:2] for library in (torch, transformers)]
_LARGE_MODEL_BYTES = 2**27  # below this, garbage collection costs more than it frees


def padded_length(length: int) -> int:
    return -(-length // PAD_MULTIPLE) * PAD_MULTIPLE


def choose_device(setting: str) -> torch.device:
    if setting == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(setting)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f'device is "{setting}", but PyTorch sees no such GPU. Set it to "auto".')
    return device


def dtype_for(device: torch.device) -> torch.dtype:
    """Return bfloat16 for a GPU that has it, else float32: most CPUs are slow in bfloat16."""
    if device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.bfloat16
    return torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Return a context that multiplies in `dtype`, whatever type the weights are stored in."""
    # Autocast's cache would keep a copy of each weight from before the optimizer's step.
    return torch.autocast(device.type, torch.bfloat16, dtype == torch.bfloat16, cache_enabled=False)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed PyTorch and NumPy within the block, and restore their random states afterwards."""
    state = np.random.get_state()
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        torch.manual_seed(seed)
        np.random.seed(seed % 2**32)  # BoTorch draws from it
        try:
            yield
        finally:
            np.random.set_state(state)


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
    return _load("AutoTokenizer", files)


def load_config(files: ModelFiles) -> Any:
    return _load("AutoConfig", files)


def load_model(
    files: ModelFiles, auto_class: str, device: torch.device, dtype: torch.dtype, **options: Any
) -> Any:
    if sum(file.stat().st_size for file in files.folder.glob("*.safetensors")) > _LARGE_MODEL_BYTES:
        gc.collect()  # an unused model has reference cycles, and would stay in memory
    model = _load(auto_class, files, dtype=dtype, use_safetensors=True, **options).to(device).eval()
    accelerate(model)
    return model


def _load(auto_class: str, files: ModelFiles, **options: Any) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        loader = getattr(transformers, auto_class)
        return loader.from_pretrained(files.folder, trust_remote_code=False, **options)
    except Exception as error:  # no row is involved yet, so the library's message is safe to show
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"{files.setting} names {files.reference}, which {auto_class} cannot load ({cause})."
            " Choose a model that transformers supports without remote code."
        ) from None
