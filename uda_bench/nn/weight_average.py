"""The mean teacher of Tarvainen and Valpola (2017)."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn


class WeightAverage(nn.Module):
    """A copy of `model` whose parameters are an exponential moving average of the original's.

    Its running statistics come from its forward passes, or are averaged too if `buffers` is true.
    """

    def __init__(self, model: nn.Module, decay: float, *, buffers: bool = False) -> None:
        super().__init__()
        self.model = deepcopy(model).requires_grad_(False)
        self.decay, self._averages_buffers = decay, buffers

    def forward(self, *inputs: Any) -> Any:
        return self.model(*inputs)

    @torch.no_grad()
    def follow(self, model: nn.Module) -> None:
        """Update the average with the current weights of `model`."""
        averages = self._list_averaged_tensors(self.model)
        torch._foreach_lerp_(averages, self._list_averaged_tensors(model), 1 - self.decay)

    def _list_averaged_tensors(self, model: nn.Module) -> list[Tensor]:
        buffers = model.buffers() if self._averages_buffers else []
        return [*model.parameters(), *filter(torch.is_floating_point, buffers)]
