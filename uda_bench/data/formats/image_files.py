"""Decode and resize single images."""

import io
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from uda_bench.data.dataset import Images


def decode_rgb(name: str, content: bytes) -> Images:
    try:
        image = Image.open(io.BytesIO(content), formats=["PPM", "PNG"])
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    except (OSError, ValueError) as error:
        raise ValueError(f"{name} is not a valid PNG or PPM image") from error


def resize_by_area(image: Images, size: int) -> Images:
    """Resize to `size` x `size` by averaging over each output pixel, as OpenCV's INTER_AREA."""
    height, width, channels = image.shape
    rows = _compute_area_weights(height, size) @ image.reshape(height, -1)
    resized = _compute_area_weights(width, size) @ rows.reshape(size, width, channels)
    return (resized + 0.5).astype(np.uint8)


@lru_cache(maxsize=512)
def _compute_area_weights(input_size: int, output_size: int) -> NDArray[np.float32]:
    """Return the (output_size, input_size) matrix of area interpolation weights."""
    edges = np.linspace(0, input_size, output_size + 1)
    cumulative_coverage = (edges[:, None] - np.arange(input_size)).clip(0, 1)
    return (np.diff(cumulative_coverage, axis=0) * output_size / input_size).astype(np.float32)
