"""STL-10's raw arrays, downsampled from 96 to 32 pixels to match CIFAR-10."""

from pathlib import Path

import numpy as np

from uda_bench.data.archives import index_by_file_name, read_members
from uda_bench.data.dataset import Images, Split, Splits


def read_splits(archive: Path) -> Splits:
    files = index_by_file_name(read_members(archive, r"(train|test)_[xy]\.bin"))
    return {
        name: _decode_split(files[f"{name}_x.bin"], files[f"{name}_y.bin"])
        for name in ("train", "test")
    }


def _decode_split(pixels: bytes, labels: bytes) -> Split:
    planes = np.frombuffer(pixels, np.uint8).reshape(-1, 3, 96, 96)
    # Planes are column-major, and labels start at 1.
    images = downsample_images(planes.transpose(0, 3, 2, 1))
    return Split(images, np.frombuffer(labels, np.uint8).astype(np.int64) - 1)


def downsample_images(images: Images) -> Images:
    """Return the rounded mean of each 3x3 block of `images`, of shape (..., 96, 96, 3)."""
    sums = np.zeros_like(images[..., ::3, ::3, :], np.uint16)
    for y, x in np.ndindex(3, 3):
        sums += images[..., y::3, x::3, :]
    return ((sums + 4) // 9).astype(np.uint8)
