"""Stop a transformer part of the way up, or start it there."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from torch import Tensor, nn


class _ReachedError(Exception):
    pass


def stack_of(model: Any) -> tuple[str, nn.ModuleList]:
    """The name of a model's list of layers, and the list. It is empty if there is none."""
    count = getattr(model.config.get_text_config(), "num_hidden_layers", None)
    lists = ((n, m) for n, m in model.named_modules() if isinstance(m, nn.ModuleList))
    return next(
        ((name, layers) for name, layers in lists if len(layers) == count), ("", nn.ModuleList())
    )


def states_below(model: Any, layer: nn.Module, inputs: dict[str, Tensor]) -> Tensor:
    """[rows, width]: what enters `layer`."""

    def stop(_: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        raise _ReachedError(arguments[0][0])

    with layer.register_forward_pre_hook(stop):
        return _until_stopped(model, inputs)


def states_after(model: Any, layer: nn.Module, inputs: dict[str, Tensor]) -> Tensor:
    """[rows, width]: what leaves `layer`."""

    def stop(_: nn.Module, __: Any, output: Any) -> None:
        raise _ReachedError((output[0] if isinstance(output, tuple) else output)[0])

    with layer.register_forward_hook(stop):
        return _until_stopped(model, inputs)


def _until_stopped(model: Any, inputs: dict[str, Tensor]) -> Tensor:
    try:
        model(**inputs, use_cache=False)
    except _ReachedError as reached:
        return reached.args[0]  # type: ignore[no-any-return]
    raise ValueError("the layer was never reached")


@contextmanager
def starting_from(lower: nn.ModuleList, states: Tensor) -> Iterator[None]:
    """Have the lower layers give these states without computing anything."""
    with ExitStack() as patches:
        for layer in lower:
            patches.enter_context(patch.object(layer, "forward", lambda *_, **__: states[None]))
        yield
