"""Generators and a discriminator for standardized images of any size."""

import math

import torch
from torch import Tensor, nn

from uda_bench.nn.domain import DomainBatchNorm
from uda_bench.nn.layers import Flatten
from uda_bench.nn.precision import MixedPrecision

type Shape = tuple[int, int, int]  # Channels, height, width.


class Decoder(MixedPrecision):
    """Map vectors of size `inputs` to images. The last hidden layer has `width` channels."""

    def __init__(self, inputs: int, shape: Shape, width: int) -> None:
        super().__init__()
        channels, *self.size = shape
        widths, self.coarse_size = _compute_pyramid(shape, width)
        self.project = nn.Linear(inputs, widths[-1] * math.prod(self.coarse_size))
        self.layers = nn.Sequential()
        for in_channels, out_channels in zip(
            widths[::-1], [channels, *widths[:-1]][::-1], strict=True
        ):
            upsample = nn.ConvTranspose2d(in_channels, out_channels, 4, stride=2, padding=1)
            self.layers.extend([DomainBatchNorm(in_channels), nn.ReLU(), upsample])

    def forward(self, vectors: Tensor) -> Tensor:
        coarse = self.run(self.project, vectors).unflatten(1, (*self.coarse_size, -1))
        return self.run(self.layers, coarse.movedim(-1, 1))[..., : self.size[0], : self.size[1]]


class ImageCritic(MixedPrecision):
    """Map each image to `outputs` scores. The first layer has `width` channels."""

    def __init__(self, shape: Shape, width: int, outputs: int = 1) -> None:
        super().__init__()
        widths, coarse_size = _compute_pyramid(shape, width)
        self.layers = nn.Sequential()
        for in_channels, out_channels in zip([shape[0], *widths[:-1]], widths, strict=True):
            downsample = nn.Conv2d(in_channels, out_channels, 3, stride=2, padding=1)
            self.layers.extend([downsample, nn.LeakyReLU(0.2)])
        self.layers.append(Flatten())
        self.head = nn.Linear(widths[-1] * math.prod(coarse_size), outputs)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.run(self.layers, images))


class Translator(MixedPrecision):
    """Map images to images, by adding a residual that is computed from the image and `noise`.

    It is initialized to the identity. In evaluation mode the noise is zero.
    """

    def __init__(self, shape: Shape, width: int, blocks: int, noise: int = 5) -> None:
        super().__init__()
        channels, *size = shape
        self.noise_to_map = nn.Linear(noise, math.prod(size))
        output_conv = nn.Conv2d(width, channels, 3, padding=1)
        for weight in output_conv.parameters():
            nn.init.zeros_(weight)
        input_conv = nn.Conv2d(channels + 1, width, 3, padding=1)
        self.layers = nn.Sequential(
            input_conv, nn.ReLU(), *(_ResidualBlock(width) for _ in range(blocks)), output_conv
        )

    def forward(self, images: Tensor) -> Tensor:
        noise = images.new_zeros(len(images), self.noise_to_map.in_features)
        noise_map = self.noise_to_map(noise.normal_() if self.training else noise)
        noisy_images = torch.cat([images, noise_map.view(-1, 1, *images.shape[2:])], 1)
        return images + self.run(self.layers, noisy_images)


class _ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        first, second = (nn.Conv2d(width, width, 3, padding=1, bias=False) for _ in range(2))
        self.layers = nn.Sequential(
            first, DomainBatchNorm(width), nn.ReLU(), second, DomainBatchNorm(width)
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x)


def _compute_pyramid(shape: Shape, width: int) -> tuple[list[int], list[int]]:
    """Return the channels of each stride-2 level down to at most 4 pixels, and the last size."""
    level_count = max(math.ceil(math.log2(max(shape[1:]) / 4)), 1)
    widths = [width * min(2**level, 8) for level in range(level_count)]
    return widths, [math.ceil(side / 2**level_count) for side in shape[1:]]
