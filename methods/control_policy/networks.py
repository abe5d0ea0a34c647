"""The actor, and the two critics that read a state and a run of actions."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, layer_norm, scaled_dot_product_attention, softplus

_HEADS = 4


class Actor(nn.Module):
    """A tanh-Gaussian policy. Its buffers take it from and to the environment's own units."""

    centre: Tensor
    spread: Tensor
    low: Tensor

    def __init__(self, observations: int, low: Tensor, high: Tensor, width: int) -> None:
        super().__init__()
        sizes = [observations, width, width, 2 * len(low)]
        self.layers = nn.ModuleList(map(nn.Linear, sizes, sizes[1:]))
        buffers = {"centre": torch.zeros(observations), "spread": torch.ones(observations)}
        for name, buffer in (buffers | {"low": low, "high": high}).items():
            self.register_buffer(name, buffer)

    def standardized(self, observations: Tensor) -> Tensor:
        return (observations - self.centre) / self.spread

    def forward(
        self, states: Tensor, random: torch.Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """Actions from -1 to 1, and their log-densities. Without `random`, the mode's."""
        for layer in self.layers[:-1]:
            states = layer_norm(states := layer(states), states.shape[-1:]).relu()
        mean, log_spread = self.layers[-1](states).chunk(2, -1)
        log_spread = log_spread.clamp(-5, 2)
        noise = (
            torch.randn(mean.shape, generator=random).to(mean) if random else torch.zeros_like(mean)
        )
        drawn = mean + noise * log_spread.exp()
        squashing = 2 * (math.log(2) - drawn - softplus(-2 * drawn))  # log(1 - tanh^2)
        log_density = -noise.square() / 2 - log_spread - math.log(math.tau) / 2 - squashing
        return drawn.tanh(), log_density.sum(-1)


class _Twins(nn.Module):
    """A linear layer for each critic, in one product."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter((2 * torch.rand(2, inputs, outputs) - 1) / inputs**0.5)
        self.bias = nn.Parameter((2 * torch.rand(2, 1, outputs) - 1) / inputs**0.5)

    def forward(self, inputs: Tensor) -> Tensor:
        """[2, batch, tokens, features] in and out."""
        return self.bias.baddbmm(inputs.flatten(1, 2), self.weight).view(*inputs.shape[:-1], -1)


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.reading, self.writing = _Twins(width, 3 * width), _Twins(width, width)
        self.up, self.down = _Twins(width, 2 * width), _Twins(2 * width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        read = self.reading(_normed(tokens)).flatten(0, 1).unflatten(-1, (3, _HEADS, -1))
        query, key, value = read.permute(2, 0, 3, 1, 4)
        attended = scaled_dot_product_attention(query, key, value, is_causal=True)
        tokens = tokens + self.writing(attended.transpose(1, 2).reshape(tokens.shape))
        return tokens + self.down(gelu(self.up(_normed(tokens))))  # type: ignore[no-any-return]


class Critics(nn.Module):
    def __init__(
        self, observations: int, actions: int, width: int, layers: int, window: int
    ) -> None:
        super().__init__()
        self.state, self.action = _Twins(observations, width), _Twins(actions, width)
        self.positions = nn.Parameter(0.02 * torch.randn(2, 1, window + 1, width))
        self.blocks = nn.Sequential(*(_Block(width) for _ in range(layers)))
        self.head = _Twins(width, 1)

    def forward(self, states: Tensor, actions: Tensor) -> Tensor:
        """[2, batch, n]: the value of taking the first i actions and then following the policy."""
        first = self.state(states[:, None].expand(2, -1, -1, -1))
        tokens = torch.cat([first, self.action(actions.expand(2, -1, -1, -1))], 2)
        tokens = self.blocks(tokens + self.positions[:, :, : tokens.shape[2]])
        return self.head(_normed(tokens[:, :, 1:]))[..., 0]  # type: ignore[no-any-return]


def _normed(tokens: Tensor) -> Tensor:
    return layer_norm(tokens, tokens.shape[-1:])
