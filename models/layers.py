"""Run only some of a transformer's layers, or recompute them to save memory."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any
from unittest.mock import patch

from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


class _ReachedError(Exception):
    """Raised by a hook to end a forward pass early. It carries the hidden states."""


def layer_stack(model: Any) -> tuple[str, nn.ModuleList]:
    """Return the name of the model's list of layers and the list, which is empty if not found."""
    count = getattr(model.config.get_text_config(), "num_hidden_layers", None)
    of_text = set(model.get_decoder().modules())  # a vision tower may have as many layers
    for name, module in model.named_modules():
        if isinstance(module, nn.ModuleList) and len(module) == count and module in of_text:
            return name, module
    return "", nn.ModuleList()


def states_before(model: Any, layer: nn.Module, **inputs: Any) -> Tensor:
    """Return the [tokens, width] hidden states that enter `layer`."""

    def stop(_: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        raise _ReachedError(arguments[0][0])

    with layer.register_forward_pre_hook(stop):
        return _until_stopped(model, inputs)


def states_after(model: Any, layer: nn.Module, **inputs: Any) -> Tensor:
    """Return the [tokens, width] hidden states that leave `layer`."""

    def stop(_: nn.Module, __: Any, output: Any) -> None:
        raise _ReachedError((output[0] if isinstance(output, tuple) else output)[0])

    with layer.register_forward_hook(stop):
        return _until_stopped(model, inputs)


def _until_stopped(model: Any, inputs: dict[str, Any]) -> Tensor:
    try:
        model(**inputs, use_cache=False)
    except _ReachedError as reached:
        return reached.args[0]  # type: ignore[no-any-return]
    raise ValueError("the layer was never reached")


@contextmanager
def starting_from(lower: nn.ModuleList, states: Tensor) -> Iterator[None]:
    """Make the `lower` layers return these hidden states without computing anything."""
    with ExitStack() as patches:
        for layer in lower:
            patches.enter_context(patch.object(layer, "forward", lambda *_, **__: states[None]))
        yield


@contextmanager
def checkpointing(
    layers: nn.ModuleList, context: Callable[[], AbstractContextManager[Any]]
) -> Iterator[None]:
    """Keep only each layer's input, and run the layer again in `context` for its gradients."""

    def contexts() -> tuple[AbstractContextManager[Any], AbstractContextManager[Any]]:
        return nullcontext(), context()

    with ExitStack() as patches:
        for layer in layers:
            forward = partial(checkpoint, layer.forward, use_reentrant=False, context_fn=contexts)
            patches.enter_context(patch.object(layer, "forward", forward))
        yield
