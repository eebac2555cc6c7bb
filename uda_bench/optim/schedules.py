"""The built-in learning rate schedules: functions from progress, in [0, 1), to a multiplier."""

import math
from typing import Protocol

from uda_bench.plugins.registry import register_schedule

ONE_CYCLE_WARMUP_FRACTION = 0.25


class ScheduleSettings(Protocol):
    """The fields of `Settings` that the built-in schedules read."""

    decay_gamma: float
    decay_power: float


@register_schedule("constant", version=1)
def compute_constant_multiplier(progress: float, settings: ScheduleSettings) -> float:
    """A constant learning rate."""
    return 1.0


@register_schedule("cosine", version=1)
def compute_cosine_multiplier(progress: float, settings: ScheduleSettings) -> float:
    """Cosine annealing to 0 (Loshchilov and Hutter, 2017)."""
    return (1 + math.cos(math.pi * progress)) / 2


@register_schedule("one-cycle", version=1)
def compute_one_cycle_multiplier(progress: float, settings: ScheduleSettings) -> float:
    """A cosine warmup from 0.04 over a quarter of the steps, then cosine annealing to 0."""
    warmup = ONE_CYCLE_WARMUP_FRACTION
    if progress < warmup:
        return 0.52 - 0.48 * math.cos(math.pi * progress / warmup)
    return (1 + math.cos(math.pi * (progress - warmup) / (1 - warmup))) / 2


@register_schedule("inverse-decay", version=1)
def compute_inverse_decay_multiplier(progress: float, settings: ScheduleSettings) -> float:
    """(1 + decay_gamma * progress) ** -decay_power, as in DANN (Ganin and Lempitsky, 2015)."""
    return (1 + settings.decay_gamma * progress) ** -settings.decay_power
