"""The contract for augmentations: a function from a `Pair` to a `Scheme`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from torch import Generator, Tensor

from uda_bench.nn import Domain
from uda_bench.utils.errors import UserError

# An image with a lower standard deviation is constant, apart from rounding errors.
MIN_PIXEL_STD = 1e-3

# Takes standardized (batch, channels, height, width) images, and samples only from the generator.
type Transform = Callable[[Tensor, Generator], Tensor]


class PairProperties(Protocol):
    """The attributes of a `uda_bench.Pair` that the built-in schemes read."""

    mirror_safe: bool
    mixed_polarity: bool
    photos: bool
    image_shape: tuple[int, int, int]


@dataclass(frozen=True)
class Scheme:
    """The transforms of the `normal` view and of the `weak` view, which defaults to `normal`.

    `target` overrides the scheme for the target domain. If the protocol crops at random, all views
    of an image share one crop, unless `own_crops` is set.
    """

    normal: Sequence[Transform]
    weak: Sequence[Transform] | None = None
    target: Scheme | None = None
    own_crops: bool = False

    def transforms(self, domain: Domain, weak: bool) -> Sequence[Transform]:
        """Return the transforms of the weak or normal view of `domain`."""
        scheme = self.target if domain is Domain.TARGET and self.target else self
        return scheme.weak if weak and scheme.weak is not None else scheme.normal


class PixelStatistics(NamedTuple):
    """The mean and standard deviation that standardized a batch with pixels of 0 to `max_value`."""

    mean: Tensor | float
    std: Tensor | float
    max_value: float


@dataclass(frozen=True)
class PixelTransform:
    """Wraps or decorates a transform that takes and returns pixels from 0 to 1.

    `apply` inverts the standardization before the transform, clamps the result to [0, 1], and
    standardizes the transform's output by the same mean and standard deviation.
    """

    transform: Transform

    def __call__(
        self, images: Tensor, generator: Generator, statistics: PixelStatistics | None = None
    ) -> Tensor:
        if statistics is None:
            raise UserError(
                "A PixelTransform must be listed directly in a Scheme, which supplies the "
                "statistics that standardized the images."
            )
        mean, std, max_value = statistics
        if isinstance(std, Tensor):  # A constant image is standardized to 0, so any scale inverts.
            std = std.where(std > MIN_PIXEL_STD, max_value)
        pixels = ((images * std + mean) / max_value).clamp(0, 1)
        return (self.transform(pixels, generator) * max_value - mean) / std


def apply(
    transforms: Sequence[Transform],
    images: Tensor,
    generator: Generator,
    statistics: PixelStatistics | None = None,
) -> Tensor:
    """Apply `transforms` in order. Only a `PixelTransform` needs `statistics`."""
    for transform in transforms:
        if isinstance(transform, PixelTransform):
            images = transform(images, generator, statistics)
        else:
            images = transform(images, generator)
    return images
