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
_LARGE = 2**27  # bytes of weights, below which a collection costs more than it frees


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
    """Not the type that it was saved in: most CPUs multiply bfloat16 many times slower."""
    fast_bfloat16 = device.type == "cuda" and torch.cuda.is_bf16_supported(
        including_emulation=False
    )
    return torch.bfloat16 if fast_bfloat16 else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Multiply in this type, whatever type the weights are kept in."""
    # Its cache would keep a copy of each weight from before the optimizer's step.
    return torch.autocast(device.type, torch.bfloat16, dtype == torch.bfloat16, cache_enabled=False)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """New weights are drawn from this seed, and the caller's random numbers are left alone."""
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
    """For small products, whose low bits depend on how they are divided among threads."""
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
    files: ModelFiles, kind: str, device: torch.device, dtype: torch.dtype, **options: Any
) -> Any:
    if sum(file.stat().st_size for file in files.folder.glob("*.safetensors")) > _LARGE:
        gc.collect()  # a model that has gone out of use refers to itself, and would stay in memory
    model = _load(kind, files, dtype=dtype, use_safetensors=True, **options).to(device).eval()
    accelerate(model)
    return model


def _load(kind: str, files: ModelFiles, **options: Any) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        loader = getattr(transformers, kind)
        return loader.from_pretrained(files.folder, trust_remote_code=False, **options)
    except Exception as error:  # no row is involved yet, so the library's message is safe to show
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"{files.setting} names {files.reference}, which does not load with {kind} ({cause})."
            " Choose a model that transformers supports without remote code."
        ) from None
