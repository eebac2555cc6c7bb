"""Augmentation of batches of standardized images, on the training device."""

from uda_bench.augment.scheme import PixelTransform, Scheme, Transform, apply
from uda_bench.augment.transforms import (
    Blur,
    Colour,
    Intensity,
    Neighbours,
    Noise,
    Stretch,
    Tint,
    Warp,
    standardise,
    thicken,
)

__all__ = [
    "Blur",
    "Colour",
    "Intensity",
    "Neighbours",
    "Noise",
    "PixelTransform",
    "Scheme",
    "Stretch",
    "Tint",
    "Transform",
    "Warp",
    "apply",
    "standardise",
    "thicken",
]
