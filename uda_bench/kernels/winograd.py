"""Convolution with a quarter of the multiplications (Lavin and Gray, 2016).

Overlapping tiles of the image and the kernel are transformed to a basis in which convolution is an
elementwise product. Each transform, with its tiling and padding, is one sparse matrix over pixels,
which `embedding_bag` applies to channels-last rows without any copy.
"""

import math
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

type Matrix = NDArray[np.float64]

# Polynomials are evaluated at these points and at infinity. More points would reduce accuracy.
INTERPOLATION_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
# Images are processed in chunks of about this many pixels, to bound the sparse matrices' size.
CHUNK_PIXEL_COUNT = 16_384


def convolve(
    images: Tensor, weight: Tensor, bias: Tensor | None, padding: tuple[int, ...]
) -> Tensor:
    """Compute `conv2d` for float32 images on the CPU, with a square kernel and stride 1."""
    image_count, _, height, width = images.shape
    transforms = _get_transforms((height, width), weight.shape[2], padding)
    taps = weight.movedim(1, -1).flatten(1, 2)  # A channels-last weight needs no copy.
    filters = torch.bmm(transforms.kernel_transform.expand(len(taps), -1, -1), taps).transpose(0, 1)

    def convolve_chunk(pixels: Tensor) -> Tensor:
        input_tiling, output_tiling = _get_tilings(transforms, len(pixels))
        tiles = _Filter.apply(_ToTiles.apply(pixels, input_tiling), filters)
        return _FromTiles.apply(tiles, output_tiling)

    pixels = images.movedim(1, -1)
    chunk_count = min(math.ceil(image_count * height * width / CHUNK_PIXEL_COUNT), image_count)
    if chunk_count == 1:
        output = convolve_chunk(pixels)
    else:
        output = torch.cat(
            [*map(convolve_chunk, pixels.split(math.ceil(image_count / chunk_count)))]
        )
    return (output if bias is None else output.add_(bias)).movedim(-1, 1)


class _Transforms:
    """The kernel, input and output transforms for one image size, separable by axis."""

    def __init__(self, size: tuple[int, int], kernel_size: int, padding: tuple[int, ...]) -> None:
        rows = _compute_axis_transforms(size[0], kernel_size, padding[0])
        columns = _compute_axis_transforms(size[1], kernel_size, padding[1])
        self.kernel_transform = torch.tensor(np.kron(rows[0], columns[0]), dtype=torch.float32)
        self.input_transform = rows[1], columns[1]
        self.output_transform = rows[2], columns[2]


def _compute_axis_transforms(
    side: int, kernel_size: int, padding: int
) -> tuple[Matrix, Matrix, Matrix]:
    """Return the kernel, input and output transforms along one axis.

    The first has shape (points, taps), and the others (tiles, points, pixels).
    """
    output_side = side + 2 * padding - kernel_size + 1

    def estimate_cost(stride: int) -> float:
        points = stride + kernel_size - 1
        density_penalty = 1 + points / 32  # Larger tiles have denser transforms.
        return math.ceil(output_side / stride) * points * density_penalty

    stride = min(range(2, len(INTERPOLATION_POINTS) + 3 - kernel_size), key=estimate_cost)
    points, tiles = stride + kernel_size - 1, math.ceil(output_side / stride)

    def create_vandermonde(term_count: int) -> Matrix:
        at_infinity = np.eye(term_count)[-1]
        return np.vstack(
            [
                np.vander(INTERPOLATION_POINTS[: points - 1], term_count, increasing=True),
                at_infinity,
            ]
        )

    interpolation = np.linalg.inv(create_vandermonde(points)).T.round(12)
    input_transform, output_transform = np.zeros(
        (2, tiles, points, tiles * stride + kernel_size - 1)
    )
    for tile, start in enumerate(range(0, tiles * stride, stride)):
        input_transform[tile, :, start : start + points] = interpolation
        output_transform[tile, :, start : start + stride] = create_vandermonde(stride)
    return (
        create_vandermonde(kernel_size),
        input_transform[..., padding : padding + side],
        output_transform[..., :output_side],
    )


class _Tiling:
    """A sparse matrix between (images, height, width, channels) and (points, tiles, channels)."""

    def __init__(self, y_transform: Matrix, x_transform: Matrix, image_count: int) -> None:
        self.size = y_transform.shape[2], x_transform.shape[2]
        self.point_count = y_transform.shape[1] * x_transform.shape[1]
        self._image_count, self._tile_count = image_count, len(y_transform) * len(x_transform)
        # An empty tile makes the count odd, or the points' rows would compete for cache sets.
        self._padded_tile_count = image_count * self._tile_count | 1
        # The nonzero entries for one image: the Cartesian product of the two axes' entries.
        vertical, horizontal = y_transform.nonzero(), x_transform.nonzero()
        self._tile_indices, self._point_indices, self._pixel_indices = (
            np.add.outer(high * extent, low).ravel()
            for high, low, extent in zip(vertical, horizontal, x_transform.shape, strict=True)
        )
        self._values = np.outer(y_transform[vertical], x_transform[horizontal]).ravel()

    def to_tiles(self, pixels: Tensor) -> Tensor:
        # Written tile by tile, so that each pixel is read while it is in the cache.
        rows = _multiply_sparse(self._to_tiles_matrix, pixels)
        return rows.view(-1, self.point_count, rows.shape[1]).transpose(0, 1)

    def from_tiles(self, tiles: Tensor) -> Tensor:
        return _multiply_sparse(self._from_tiles_matrix, tiles).view(
            self._image_count, *self.size, -1
        )

    @cached_property
    def _to_tiles_matrix(self) -> tuple[Tensor, ...]:
        rows = self._tile_indices * self.point_count + self._point_indices
        indices, offsets, values = self._build_csr_matrix(
            rows, self._tile_count * self.point_count, self._pixel_indices, math.prod(self.size)
        )
        empty_row_count = self._padded_tile_count * self.point_count + 1 - len(offsets)
        return indices, pad(offsets, (0, empty_row_count), value=len(indices)), values

    @cached_property
    def _from_tiles_matrix(self) -> tuple[Tensor, ...]:
        columns = self._point_indices * self._padded_tile_count + self._tile_indices
        return self._build_csr_matrix(
            self._pixel_indices, math.prod(self.size), columns, self._tile_count
        )

    def _build_csr_matrix(
        self, rows: NDArray[np.intp], row_count: int, columns: NDArray[np.intp], column_step: int
    ) -> tuple[Tensor, ...]:
        """Return (indices, offsets, values) of a block-diagonal matrix with one block per image."""
        order = rows.argsort(kind="stable")
        indices = np.add.outer(np.arange(self._image_count) * column_step, columns[order]).ravel()
        lengths = np.tile(np.bincount(rows, minlength=row_count), self._image_count)
        return (
            torch.tensor(indices, dtype=torch.int32),
            torch.tensor(np.append(0, lengths.cumsum()), dtype=torch.int32),
            torch.tensor(self._values[order], dtype=torch.float32).repeat(self._image_count),
        )


def _multiply_sparse(matrix: tuple[Tensor, ...], dense: Tensor) -> Tensor:
    indices, offsets, values = matrix
    rows = dense.detach().contiguous().view(-1, dense.shape[-1])
    return embedding_bag(
        indices, rows, offsets, mode="sum", per_sample_weights=values, include_last_offset=True
    )


@lru_cache(maxsize=64)
def _get_transforms(
    size: tuple[int, int], kernel_size: int, padding: tuple[int, ...]
) -> _Transforms:
    with torch.inference_mode(False):  # The cache outlives the caller's mode.
        return _Transforms(size, kernel_size, padding)


@lru_cache(maxsize=32)
def _get_tilings(transforms: _Transforms, image_count: int) -> tuple[_Tiling, _Tiling]:
    return _Tiling(*transforms.input_transform, image_count), _Tiling(
        *transforms.output_transform, image_count
    )


class _ToTiles(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pixels: Tensor, tiling: _Tiling) -> Tensor:
        ctx.tiling = tiling
        return tiling.to_tiles(pixels)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        return _FromTiles.apply(*grads, ctx.tiling), None


class _Filter(torch.autograd.Function):
    """Compute tiles @ filters.mT, with gradients in a layout that needs no copy."""

    @staticmethod
    def forward(ctx: Any, tiles: Tensor, filters: Tensor) -> Tensor:
        ctx.save_for_backward(tiles, filters)
        return tiles @ filters.mT

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (tiles, filters), (grad,) = ctx.saved_tensors, grads
        needs_tile_grad, needs_filter_grad = ctx.needs_input_grad
        return (
            grad @ filters if needs_tile_grad else None,
            grad.mT @ tiles if needs_filter_grad else None,
        )


class _FromTiles(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tiles: Tensor, tiling: _Tiling) -> Tensor:
        ctx.tiling = tiling
        return tiling.from_tiles(tiles).detach()  # Not a view, so it may be changed in place.

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        return _ToTiles.apply(*grads, ctx.tiling), None
