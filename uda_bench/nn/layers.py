"""Optimized versions of standard layers, for channels-last tensors."""

import torch
from torch import Tensor, nn

from uda_bench.kernels import winograd

_HAS_AVX = torch.backends.cpu.get_cpu_capability().startswith("AVX")


class Conv2d(nn.Conv2d):
    """A convolution that uses Winograd's algorithm where that is faster: in float32 on a CPU."""

    def forward(self, x: Tensor) -> Tensor:
        if not self._should_use_winograd(x):
            return super().forward(x)
        assert not isinstance(self.padding, str)
        return winograd.convolve(x, self.weight, self.bias, self.padding)

    def _should_use_winograd(self, x: Tensor) -> bool:
        is_dense = self.stride == self.dilation == (1, 1) and self.groups == 1
        if not (
            _HAS_AVX and x.is_cpu and x.ndim == 4 and is_dense and self.padding_mode == "zeros"
        ):
            return False
        if x.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
            return False
        if self.kernel_size not in ((3, 3), (5, 5)) or isinstance(self.padding, str):
            return False
        # The transforms cost in proportion to the channels' sum, and the saving to their product.
        channels = self.in_channels + self.out_channels
        has_enough_channels = self.in_channels * self.out_channels >= 18 * channels
        batch_size, _, height, width = x.shape
        # On a ResNet's last feature maps, only the backward pass is faster.
        trains_wide_layer = (
            self.in_channels >= 512 and self.weight.requires_grad and torch.is_grad_enabled()
        )
        has_enough_pixels = batch_size * height * width >= (256 if trains_wide_layer else 384)
        return (
            has_enough_channels and min(height, width) >= self.kernel_size[0] and has_enough_pixels
        )


class Dropout(nn.Dropout):
    """Dropout that samples one random byte per element, where torch's CPU kernel samples eight."""

    def forward(self, x: Tensor) -> Tensor:
        byte_threshold = self.p * 256
        if not (self.training and x.is_cpu and x.ndim > 1 and byte_threshold in range(1, 256)):
            return super().forward(x)
        random_words = torch.empty(x.numel() // 8 + 1, dtype=torch.int64).random_(-(2**63), None)
        random_bytes = (
            random_words.view(torch.uint8)[: x.numel()].view(x.movedim(1, -1).shape).movedim(-1, 1)
        )
        keep_mask = random_bytes.ge_(int(byte_threshold)).to(x.dtype)
        return x * keep_mask.mul_(1 / (1 - self.p))


class Flatten(nn.Module):
    """Flatten feature maps in channels-last order, which needs no copy."""

    def forward(self, x: Tensor) -> Tensor:
        return x.movedim(1, -1).flatten(1)


class GlobalAveragePool(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.movedim(1, -1).mean((1, 2))


def accelerate(model: nn.Module) -> None:
    """Replace standard layers by optimized subclasses in place. The state dict is unchanged."""
    optimized_types: dict[type, type[nn.Module]] = {nn.Conv2d: Conv2d, nn.Dropout: Dropout}
    for module in model.modules():
        if type(module) in optimized_types:
            module.__class__ = optimized_types[type(module)]
