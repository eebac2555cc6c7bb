"""Load uint8 images, and convert them to network inputs one batch at a time."""

import math
import mmap
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np
import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from uda_bench.augment.scheme import MIN_PIXEL_STD, PixelStatistics
from uda_bench.data.dataset import Images, Split
from uda_bench.data.pair import Subset

# The limits of a batch in passes without gradients. Larger images come in smaller batches.
MAX_INFERENCE_BATCH_SIZE, MAX_INFERENCE_BATCH_PIXELS = 128, 128 * 128 * 128
# A subset that needs more than this fraction of a GPU's free memory is streamed from disk.
MAX_GPU_MEMORY_FRACTION = 0.2

# A mean and a standard deviation on a scale of 0 to 1: two scalars, or two values per channel.
type InputStatistics = tuple[float, float] | tuple[tuple[float, ...], tuple[float, ...]]


@dataclass(frozen=True)
class Preprocessor:
    """Converts stored pixels to network inputs of `shape`."""

    shape: tuple[int, int, int]
    # None standardizes each image by its own mean and standard deviation.
    statistics: InputStatistics | None = None
    padded: bool = False  # Whether smaller images are padded instead of resized.
    margin: int = 0  # The pixels by which stored images exceed `shape`, for cropping.
    encoder: nn.Module | None = None  # Maps the result of `preprocess` to features.

    def __call__(self, pixels: Tensor, generator: Generator | None = None) -> Tensor:
        images = self.preprocess(pixels, generator)[0]
        return self.encoder(images) if self.encoder else images

    def preprocess(
        self, pixels: Tensor, generator: Generator | None = None
    ) -> tuple[Tensor, PixelStatistics]:
        """Return the network inputs, and the statistics that standardized them.

        `pixels` are (count, height, width, channels). Without `generator`, the crop is centered.
        """
        channels, height, width = self.shape
        images = pixels.movedim(-1, 1).to(torch.float32, memory_format=torch.contiguous_format)
        if images.shape[1] > channels:
            images = images.mean(1, keepdim=True)
        images = enlarge_images(
            images, (channels, height + self.margin, width + self.margin), self.padded
        )
        if self.margin:
            images = crop_images(images, self.margin, generator)
        if self.statistics is None:
            return _standardize_with_statistics(images)
        mean, std = (_broadcast_to_channels(x, channels, images.device) for x in self.statistics)
        return (images / 255 - mean) / std, PixelStatistics(mean, std, max_value=1)


class ImageLoader:
    """Indexes the images of a subset. It holds no reference to their labels."""

    def __init__(
        self, subset: Subset | Split, preprocessor: Preprocessor, device: torch.device
    ) -> None:
        self.preprocessor = preprocessor
        images, rows = subset.images, subset.rows
        self._images: Images | Tensor = images
        self._rows, self._device = torch.from_numpy(rows), device
        if _fits_in_gpu_memory(len(rows) * images[0].nbytes, device):
            dtype = _read_rows(images, self._rows[:1]).dtype
            self._images = torch.empty((len(rows), *images.shape[1:]), dtype=dtype, device=device)
            for indices in self.split_indices():
                self._images[indices] = _read_rows(images, self._rows[indices.cpu()]).to(device)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, indices: Tensor) -> Tensor:
        return self.preprocessor(self.get_pixels(indices))

    def get_pixels(self, indices: Tensor) -> Tensor:
        """Return the stored uint8 pixels at `indices`, on the device."""
        if isinstance(self._images, Tensor):
            return self._images[indices]
        return _read_rows(self._images, self._rows[indices.cpu()]).to(self._device)

    def split_indices(self) -> tuple[Tensor, ...]:
        """Split all indices, in order, into batches of near-equal size, so that none has size 1."""
        image_pixels = math.prod(self.preprocessor.shape[1:])
        size = min(max(MAX_INFERENCE_BATCH_PIXELS // image_pixels, 4), MAX_INFERENCE_BATCH_SIZE)
        indices = torch.arange(len(self), device=self._device)
        return indices.tensor_split(math.ceil(len(self) / size))

    def iterate_batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield (indices, images) for one epoch, in order."""
        for indices in self.split_indices():
            yield indices, self[indices]

    def copy_with_statistics(self, statistics: InputStatistics | None) -> Self:
        """Return a loader that shares these pixels, and standardizes them by `statistics`."""
        loader = copy(self)
        loader.preprocessor = replace(self.preprocessor, statistics=statistics)
        return loader


def get_channel_values(values: float | tuple[float, ...], channels: int) -> tuple[float, ...]:
    """Return one of `values` per channel. A grayscale input takes the mean of color values."""
    if not isinstance(values, tuple):
        return (values,) * channels
    return values if len(values) == channels else (sum(values) / len(values),) * channels


def crop_images(images: Tensor, margin: int, generator: Generator | None) -> Tensor:
    """Crop `margin` pixels from the height and width: at random offsets, or else centered."""
    height, width = (side - margin for side in images.shape[2:])
    if generator is None:
        return images.narrow(2, margin // 2, height).narrow(3, margin // 2, width)
    top, left = torch.randint(
        margin + 1, (2, len(images)), generator=generator, device=generator.device
    )
    windows = images.unfold(2, height, 1).unfold(3, width, 1)
    return windows[torch.arange(len(images), device=images.device), :, top, left]


def enlarge_images(images: Tensor, shape: tuple[int, int, int], padded: bool) -> Tensor:
    """Pad or resize `images` to `shape`. Pixels outside an image are 0, as in French et al."""
    channels, height, width = shape
    extra_height, extra_width = height - images.shape[2], width - images.shape[3]
    if padded and (extra_height or extra_width):
        top, left = extra_height // 2, extra_width // 2
        images = functional.pad(images, (left, extra_width - left, top, extra_height - top))
    elif extra_height or extra_width:
        row_weights = _create_bilinear_matrix(images.shape[2], height, images.device)
        column_weights = _create_bilinear_matrix(images.shape[3], width, images.device)
        images = row_weights @ images @ column_weights.T
    return images.expand(-1, channels, -1, -1)


def standardize_images(images: Tensor) -> Tensor:
    """Scale each image from [0, 255] to mean 0 and standard deviation 1. A constant one gives 0."""
    return _standardize_with_statistics(images)[0]


def _standardize_with_statistics(images: Tensor) -> tuple[Tensor, PixelStatistics]:
    mean = images.mean((1, 2, 3), keepdim=True)
    centered = images - mean
    std = centered.square().mean((1, 2, 3), keepdim=True).sqrt()
    standardized = centered * torch.where(std > MIN_PIXEL_STD, 1 / std, 0)
    return standardized, PixelStatistics(mean, std, max_value=255)


def _fits_in_gpu_memory(byte_count: int, device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    return byte_count < MAX_GPU_MEMORY_FRACTION * torch.cuda.mem_get_info(device)[0]


def _read_rows(images: Images, rows: Tensor) -> Tensor:
    pixels = torch.from_numpy(np.ascontiguousarray(np.asarray(images)[rows.numpy()]))
    if isinstance(images, np.memmap) and images.mode == "r" and hasattr(mmap, "MADV_DONTNEED"):
        # Mapped pages count as resident memory, which would grow to the size of the file.
        images._mmap.madvise(mmap.MADV_DONTNEED)  # type: ignore[attr-defined]
    return pixels


@lru_cache  # A copy to the GPU at each step would synchronize with it.
def _broadcast_to_channels(
    values: float | tuple[float, ...], channels: int, device: torch.device
) -> Tensor | float:
    """Return `values` as a scalar, or as a tensor of shape (channels, 1, 1)."""
    if channels == 1 or not isinstance(values, tuple):
        return get_channel_values(values, 1)[0]
    return torch.tensor(values, device=device).view(-1, 1, 1)


@lru_cache(maxsize=8)
def _create_bilinear_matrix(input_size: int, output_size: int, device: torch.device) -> Tensor:
    """Return (output_size, input_size) interpolation weights, with pixel centers aligned."""
    centers = (torch.arange(output_size) + 0.5) * input_size / output_size - 0.5
    return (1 - (centers[:, None] - torch.arange(input_size)).abs()).clamp(min=0).to(device)
