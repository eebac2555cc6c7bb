"""A domain discriminator, and gradient reversal."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus


class Discriminator(nn.Sequential):
    """An MLP with `depth` hidden layers that returns one logit per row, positive for the source."""

    def __init__(self, inputs: int, width: int, depth: int) -> None:
        super().__init__()
        for _ in range(depth):
            self.extend([nn.Linear(inputs, width), nn.ReLU()])
            inputs = width
        self.extend([nn.Linear(inputs, 1), nn.Flatten(0)])

    def loss(self, source: Tensor, target: Tensor, weights: Tensor | float = 1.0) -> Tensor:
        """Return the mean binary cross-entropy. `weights` covers `source`, then `target`."""
        logits = self(torch.cat([source, target])).split([len(source), len(target)])
        return (weights * softplus(torch.cat([-logits[0], logits[1]]))).mean()


def reverse_gradient(x: Tensor, scale: float | Tensor = 1.0) -> Tensor:
    """Return `x`, with its gradient multiplied by -`scale` (Ganin and Lempitsky, 2015)."""
    return _ReverseGradient.apply(x, scale)


class _ReverseGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: float | Tensor) -> Tensor:
        ctx.scale = scale
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        return grads[0] * -ctx.scale, None
