"""Mixed-precision execution of selected submodules."""

import torch
from torch import Tensor, nn


class MixedPrecision(nn.Module):
    """A model that runs selected layers in bfloat16 if the trainer sets `reduced_precision`.

    Their output is float32, so heads and losses keep full precision.
    """

    reduced_precision = False

    def run(self, layers: nn.Module, x: Tensor) -> Tensor:
        """Apply `layers` to `x` in channels-last layout, under autocast if it is enabled."""
        if x.ndim == 4:
            x = x.to(memory_format=torch.channels_last)
        if not self.reduced_precision:
            return layers(x)
        with torch.autocast(x.device.type, torch.bfloat16):
            return layers(x).float()
