"""Schedules that increase a loss weight from about 0 to 1."""

import math


def gaussian_rampup(time: float, length: float) -> float:
    """Return a weight from exp(-5) at `time` 0 to 1 at `length` (Laine and Aila, 2017)."""
    return math.exp(-5 * (1 - time / length) ** 2) if time < length else 1.0


def cosine_rampup(time: float, length: float) -> float:
    """Return a half-cosine weight from 0 at `time` 0 to 1 at `length`."""
    return (1 - math.cos(math.pi * time / length)) / 2 if time < length else 1.0


def sigmoid_rampup(progress: float) -> float:
    """Return a weight from 0 that is 0.99 at `progress` 0.5 (Ganin and Lempitsky, 2015)."""
    return 2 / (1 + math.exp(-10 * progress)) - 1
