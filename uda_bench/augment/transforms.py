"""Random transforms, which sample their parameters independently for each image."""

from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Generator, Tensor
from torch.nn.functional import grid_sample, layer_norm, max_pool2d, normalize


@dataclass(frozen=True)
class Noise:
    """Add Gaussian noise to each element."""

    deviation: float = 0.1

    def __call__(self, images: Tensor, generator: Generator) -> Tensor:
        return images.add(_sample_normal(generator, *images.shape), alpha=self.deviation)


@dataclass(frozen=True)
class Intensity:
    """Negate half of the images, and scale and offset each (French et al., 2018)."""

    gain: tuple[float, float] = (0.25, 1.5)
    offset: float = 0.5

    def __call__(self, images: Tensor, generator: Generator) -> Tensor:
        shape = len(images), 1, 1, 1
        gain = _sample_signs(generator, *shape) * _sample_uniform(generator, *self.gain, *shape)
        return torch.addcmul(
            _sample_uniform(generator, -self.offset, self.offset, *shape), images, gain
        )


@dataclass(frozen=True)
class Colour:
    """Mix the channels by a random matrix near the identity, and add per-channel offsets.

    For grayscale images this varies contrast and brightness.
    """

    deviation: float = 0.25

    def __call__(self, images: Tensor, generator: Generator) -> Tensor:
        batch_size, channels = images.shape[:2]
        mixing, offset = (
            self.deviation * _sample_normal(generator, batch_size, channels, n)
            for n in (channels, 1)
        )
        mixing.diagonal(0, 1, 2).add_(1)
        return torch.baddbmm(offset, mixing, images.flatten(2)).view(images.shape)


@dataclass(frozen=True)
class Tint:
    """Desaturate, rotate colors about a random axis, scale and offset (French et al., 2018)."""

    rotation: float = 0.05
    gain: tuple[float, float] = (0.75, 1.333)
    offset: float = 0.1

    def __call__(self, images: Tensor, generator: Generator) -> Tensor:
        batch_size, channels = images.shape[:2]
        identity = torch.eye(channels, device=images.device)
        mixing = _sample_uniform(generator, *self.gain, batch_size, 1, 1) * identity
        if channels == 3:
            to_grayscale = _get_luminance_weights(images.device).expand(3, 3)
            axis = normalize(_sample_normal(generator, batch_size, 1, 3), dim=2)
            angle = self.rotation * _sample_normal(generator, batch_size, 1, 1)
            cross = torch.linalg.cross(axis, identity[None])
            # Rodrigues' rotation formula.
            rotation_matrix = identity + angle.sin() * cross + (1 - angle.cos()) * cross @ cross
            desaturation = identity.lerp(
                to_grayscale, _sample_uniform(generator, 0, 1, batch_size, 1, 1)
            )
            mixing = mixing @ rotation_matrix @ desaturation
        offset = self.offset * _sample_normal(generator, batch_size, channels, 1)
        return torch.baddbmm(offset, mixing, images.flatten(2)).view(images.shape)


@dataclass(frozen=True)
class Blur:
    """Apply a Gaussian blur with a standard deviation of up to `most` pixels."""

    most: float

    def __call__(self, images: Tensor, generator: Generator) -> Tensor:
        deviation = _sample_uniform(generator, 0.01, self.most, len(images), 1, 1, 1)
        coordinates = (torch.arange(side, device=images.device) for side in images.shape[2:])
        rows, columns = (
            (-0.5 * ((x[:, None] - x) / deviation) ** 2).softmax(3) for x in coordinates
        )
        return rows @ images @ columns.mT


def standardise(images: Tensor, generator: Generator) -> Tensor:
    """Standardize each image to mean 0 and standard deviation 1."""
    return layer_norm(images, images.shape[1:])


def thicken(images: Tensor, generator: Generator) -> Tensor:
    """Dilate light strokes by up to one pixel on each side."""
    strength = _sample_uniform(generator, 0, 1, len(images), 1, 1, 1)
    return images.lerp(max_pool2d(images, 3, 1, 1), strength)


@dataclass(frozen=True)
class Stretch:
    """Scale the axes by independent factors from the ranges `width` and `height`."""

    width: tuple[float, float]
    height: tuple[float, float]

    def __call__(self, images: Tensor, generator: Generator) -> Tensor:
        ranges = self.width, self.height
        factors = torch.stack(
            [_sample_uniform(generator, *bounds, len(images)) for bounds in ranges], 1
        )
        return warp_images(images, factors.diag_embed(), torch.zeros_like(factors), reflect=True)


@dataclass(frozen=True)
class Neighbours:
    """Overlay other images of the batch to the left and right, as in a multi-digit number.

    It assumes a light foreground on a dark background.
    """

    chance: float = 0.5  # The probability of a neighbor on each side.
    distance: tuple[float, float] = (0.42, 0.62)  # As a fraction of the image width.

    def __call__(self, images: Tensor, generator: Generator) -> Tensor:
        shape, width = (len(images), 1, 1, 1), images.shape[3]
        background = images.amin((1, 2, 3), keepdim=True)
        x = torch.arange(width, device=images.device)
        foreground = images - background
        for side in (1, -1):
            shift = side * (width * _sample_uniform(generator, *self.distance, *shape)).round()
            has_neighbor = _sample_uniform(generator, 0, 1, *shape) < self.chance
            shift_matrix = (x[:, None] + shift == x) & has_neighbor
            images = images.maximum(background + foreground.roll(side, 0) @ shift_matrix.float())
        return images


@dataclass(frozen=True)
class Warp:
    """Apply one random affine warp, padding with 0, which is a standardized image's mean."""

    shift: float = 0.0  # The maximum translation along each axis, in pixels.
    jitter: float = 0.0  # The standard deviation of each entry of the 2x2 matrix.
    zoom: float = 0.0  # The maximum absolute logarithm of the scale factor.
    flip: bool = False
    rotation: float = 0.0  # The standard deviation of the angle, in radians.
    reflect: bool = False  # Use reflection padding instead of zeros.

    def __call__(self, images: Tensor, generator: Generator) -> Tensor:
        batch_size = len(images)
        matrix = self.jitter * _sample_normal(generator, batch_size, 2, 2)
        matrix[:, 0, 0] += _sample_signs(generator, batch_size) if self.flip else 1
        matrix[:, 1, 1] += 1
        if self.zoom:
            matrix *= _sample_uniform(generator, -self.zoom, self.zoom, batch_size, 1, 1).exp()
        if self.rotation:
            angle = self.rotation * _sample_normal(generator, batch_size)
            cosine, sine = angle.cos(), angle.sin()
            matrix = torch.stack([cosine, -sine, sine, cosine], 1).view(batch_size, 2, 2) @ matrix
        shift = _sample_uniform(generator, -self.shift, self.shift, batch_size, 2)
        return warp_images(images, matrix, shift, self.reflect)


def warp_images(images: Tensor, matrix: Tensor, shift: Tensor, reflect: bool = False) -> Tensor:
    """Move each pixel (x, y) to matrix @ ((x, y) - center) + center + shift, bilinearly.

    As in French's code, pixels have integer coordinates and the center is (width, height) / 2.
    """
    batch_size, _, height, width = images.shape
    pixels, grid_scale = _get_pixel_grid(height, width, images.device)
    a, b, c, d = matrix.flatten(1).unbind(1)  # A CUDA graph cannot capture torch.linalg.inv.
    inverse = (torch.stack([d, -b, -c, a], 1) / (a * d - b * c)[:, None]).view(batch_size, 2, 2)
    offset = 0.5 - inverse @ shift[:, :, None]
    if reflect:  # Aligned corners reflect about the edge pixel, so that it is not repeated.
        grid_scale = 1 / (1 / grid_scale - 0.5).clamp(min=0.5)
    grid = (torch.cat([inverse, offset], 2) * grid_scale) @ pixels
    grid = grid.view(batch_size, 2, height, width).movedim(1, -1)
    return grid_sample(images, grid, "bilinear", "reflection" if reflect else "zeros", reflect)


@lru_cache(maxsize=8)
def _get_pixel_grid(height: int, width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return centered homogeneous pixel coordinates, and their scale to grid_sample's units."""
    y, x = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    pixels = torch.stack([x - width / 2, y - height / 2, torch.ones(height, width)]).flatten(1)
    return pixels.to(device), torch.tensor([[2 / width], [2 / height]], device=device)


@lru_cache
def _get_luminance_weights(device: torch.device) -> Tensor:
    return torch.tensor([0.2125, 0.7154, 0.0721], device=device)


def _sample_normal(generator: Generator, *shape: int) -> Tensor:
    return torch.randn(shape, generator=generator, device=generator.device)


def _sample_uniform(generator: Generator, low: float, high: float, *shape: int) -> Tensor:
    return torch.empty(shape, device=generator.device).uniform_(low, high, generator=generator)


def _sample_signs(generator: Generator, *shape: int) -> Tensor:
    return torch.where(_sample_uniform(generator, -1, 1, *shape) < 0, -1.0, 1.0)
