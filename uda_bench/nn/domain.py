"""The two domains, and layers with separate running statistics for each."""

from enum import IntEnum

import torch
from torch import Tensor, nn
from torch.nn import functional

from uda_bench.utils.errors import UserError


class Domain(IntEnum):
    SOURCE = 0
    TARGET = 1


class DomainLayer(nn.Module):
    """A layer whose output depends on `domain`, which `select_domain` sets."""

    domain: Domain = Domain.SOURCE
    momentum: float = 0.1  # The weight of a training batch in the running statistics.

    def inherit(self, batch_norm: nn.BatchNorm2d) -> None:
        """Initialize both domains from the trained `batch_norm`. Called without gradients."""
        raise UserError(f"{type(self).__name__} needs an `inherit` method for pretrained networks.")


def select_domain(model: nn.Module, domain: Domain) -> None:
    """Set `domain` on every `DomainLayer` in `model`."""
    for module in model.modules():
        if isinstance(module, DomainLayer):
            module.domain = domain


class DomainBatchNorm(DomainLayer):
    """Batch norm with per-domain running statistics and shared affine parameters."""

    running_mean: Tensor
    running_variance: Tensor

    def __init__(self, channels: int, eps: float = 1e-5, momentum: float = 0.1) -> None:
        super().__init__()
        self.eps, self.momentum = eps, momentum
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.register_buffer("running_mean", torch.zeros(len(Domain), channels))
        self.register_buffer("running_variance", torch.ones(len(Domain), channels))

    def inherit(self, batch_norm: nn.BatchNorm2d) -> None:
        state, self.eps = batch_norm.state_dict(), batch_norm.eps
        self.weight.copy_(state["weight"])
        self.bias.copy_(state["bias"])
        self.running_mean.copy_(state["running_mean"])
        self.running_variance.copy_(state["running_var"])

    def forward(self, x: Tensor) -> Tensor:
        mean, variance = self.running_mean[self.domain], self.running_variance[self.domain]
        return functional.batch_norm(
            x, mean, variance, self.weight, self.bias, self.training, self.momentum, self.eps
        )

    def extra_repr(self) -> str:
        return str(len(self.weight))
