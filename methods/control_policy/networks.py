"""The actor, and the two transformer critics that read a state and a sequence of actions."""

import math
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Generator, Tensor, nn
from torch.nn.functional import gelu, layer_norm, scaled_dot_product_attention, softplus

_ACTOR_FILE = "actor.safetensors"
_HEADS = 4


class Actor(nn.Module):
    """A tanh-Gaussian policy. Its buffers convert from and to the environment's units."""

    def __init__(self, observations: int, low: Tensor, high: Tensor, width: int) -> None:
        super().__init__()
        sizes = [observations, width, width, 2 * len(low)]
        self.layers = nn.ModuleList(map(nn.Linear, sizes, sizes[1:]))
        self.centre = nn.Buffer(torch.zeros(observations))
        self.spread = nn.Buffer(torch.ones(observations))
        self.low, self.high = nn.Buffer(low), nn.Buffer(high)

    def standardize(self, observations: Tensor) -> Tensor:
        return (observations - self.centre) / self.spread

    def forward(self, states: Tensor, rng: Generator | None = None) -> tuple[Tensor, Tensor]:
        """Return actions from -1 to 1 and their log-densities. Without `rng`, add no noise."""
        for layer in self.layers[:-1]:
            states = _normalize(layer(states)).relu()
        mean, log_std = self.layers[-1](states).chunk(2, -1)
        log_std = log_std.clamp(-5, 2)
        noise = torch.randn(mean.shape, generator=rng).to(mean) if rng else torch.zeros_like(mean)
        sample = mean + noise * log_std.exp()
        log_jacobian = 2 * (math.log(2) - sample - softplus(-2 * sample))  # log(1 - tanh^2)
        log_density = -noise.square() / 2 - log_std - math.log(math.tau) / 2 - log_jacobian
        return sample.tanh(), log_density.sum(-1)


def save_actor(actor: Actor, folder: Path) -> None:
    save_file(actor.state_dict(), folder / _ACTOR_FILE)


def load_actor(folder: Path) -> Actor:
    tensors = load_file(folder / _ACTOR_FILE)
    width, observations = tensors["layers.0.weight"].shape
    (actor := Actor(observations, tensors["low"], tensors["high"], width)).load_state_dict(tensors)
    return actor


class _TwinLinear(nn.Module):
    """A linear layer for each of the two critics, on [2, batch, tokens, features]."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter((2 * torch.rand(2, inputs, outputs) - 1) / inputs**0.5)
        self.bias = nn.Parameter((2 * torch.rand(2, 1, outputs) - 1) / inputs**0.5)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.bias.baddbmm(inputs.flatten(1, 2), self.weight).view(*inputs.shape[:-1], -1)


class _TransformerBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.reading, self.writing = _TwinLinear(width, 3 * width), _TwinLinear(width, width)
        self.up, self.down = _TwinLinear(width, 2 * width), _TwinLinear(2 * width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        qkv = self.reading(_normalize(tokens)).flatten(0, 1).unflatten(-1, (3, _HEADS, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4)
        attended = scaled_dot_product_attention(query, key, value, is_causal=True)
        tokens = tokens + self.writing(attended.transpose(1, 2).reshape(tokens.shape))
        return tokens + self.down(gelu(self.up(_normalize(tokens))))  # type: ignore[no-any-return]


class Critics(nn.Module):
    """Two causal transformers, computed side by side."""

    def __init__(self, states: int, actions: int, width: int, layers: int, window: int) -> None:
        super().__init__()
        self.state, self.action = _TwinLinear(states, width), _TwinLinear(actions, width)
        self.positions = nn.Parameter(0.02 * torch.randn(2, 1, window + 1, width))
        self.blocks = nn.Sequential(*(_TransformerBlock(width) for _ in range(layers)))
        self.head = _TwinLinear(width, 1)

    def forward(self, states: Tensor, actions: Tensor) -> Tensor:
        """Return [2, batch, n]: the value of each prefix of the actions, then of the policy."""
        first = self.state(states[:, None].expand(2, -1, -1, -1))
        tokens = torch.cat([first, self.action(actions.expand(2, -1, -1, -1))], 2)
        tokens = self.blocks(tokens + self.positions[:, :, : tokens.shape[2]])
        return self.head(_normalize(tokens[:, :, 1:]))[..., 0]  # type: ignore[no-any-return]


def _normalize(tokens: Tensor) -> Tensor:
    return layer_norm(tokens, tokens.shape[-1:])
