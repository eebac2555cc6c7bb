"""Intensity windows, which map the values of 16-bit and floating-point images to 8 bits."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from uda_bench.data.dataset import Images
from uda_bench.utils import console
from uda_bench.utils.errors import UserError

# The values that become 0 and 255.
type IntensityWindow = tuple[float, float]
# One `IntensityRange` per row, for the images of a collection that are not uint8.
type IntensityRanges = NDArray[np.float64]

UINT8_WINDOW, FLOAT_WINDOW, UINT16_WINDOW = (0.0, 255.0), (0.0, 1.0), (0.0, 65_535.0)
STANDARD_WINDOWS = FLOAT_WINDOW, UINT8_WINDOW, UINT16_WINDOW
# Values that span this fraction of a standard window keep that window.
MIN_STANDARD_COVERAGE = 0.25
OUTLIER_IMAGE_FRACTION = 0.01
# A window that leaves fewer gray levels discards the content.
MIN_GRAY_LEVEL_COUNT = 8
# How much of the median image's range a stored window must contain. An estimated window is only
# the range of a sample, but a standard one is the whole scale of its data.
MIN_ESTIMATED_OVERLAP, MIN_STANDARD_OVERLAP = 0.25, 0.9


class IntensityRange(NamedTuple):
    low: float
    high: float
    full_scale: float  # The value of white that the image's data type implies.


def get_full_scale(samples: NDArray[Any]) -> float:
    """Return the value of white that the data type of `samples` implies."""
    if samples.dtype.kind in "fb":
        return 1.0
    # Programs write int32 or int64 for any integers, including 8-bit ones.
    return 65_535.0 if samples.dtype == np.uint16 or samples.max() > 255 else 255.0


def measure_range(samples: NDArray[Any]) -> IntensityRange:
    """Return the value range of one image, ignoring no-data values and isolated outliers."""
    full_scale, samples = get_full_scale(samples), _replace_no_data(samples)
    low, high = samples.min(), samples.max()
    if min(samples.shape[:2]) > 1:
        # A value counts only if an adjacent pixel reaches it too.
        neighbors = (samples[1:], samples[:-1]), (samples[:, 1:], samples[:, :-1])
        shared_low = min(np.maximum(*pair).min() for pair in neighbors)
        shared_high = max(np.minimum(*pair).max() for pair in neighbors)
        if shared_low < shared_high:
            low, high = shared_low, shared_high
    return IntensityRange(float(low), float(high), full_scale)


def quantize_samples(samples: NDArray[Any], window: IntensityWindow | None) -> Images:
    """Map `window`, by default 0 to full scale, linearly to uint8 and clip other values."""
    low, high = window or (0.0, get_full_scale(samples))
    values = samples.astype(np.promote_types(samples.dtype, np.float32))
    return np.rint((values.clip(low, high) - low) * (255 / (high - low))).astype(np.uint8)


def estimate_window(ranges: IntensityRanges, origin: object) -> IntensityWindow | None:
    """Return one window for a collection, whatever the order of its images.

    The result is None for a mix of integer and float images that all fill their standard windows.
    """
    if not len(ranges):
        return UINT8_WINDOW
    is_float = ranges[:, 2] == 1
    if is_float.any() and not is_float.all():
        for subset in (ranges[is_float], ranges[~is_float]):
            if estimate_window(subset, origin) != (0, subset[:, 2].min()):
                raise UserError(
                    f"{origin} mixes integer and floating-point images, and no intensity window "
                    "fits both. Convert them to one data type."
                )
        return None
    low, high = _compute_value_range(ranges)
    full_scale = float(ranges[:, 2].max())
    if 0 <= low <= high <= full_scale and (full_scale == 255 or low == high):
        return 0.0, full_scale
    window = low, high if high > low else low + 1
    for _, white in STANDARD_WINDOWS[not is_float.any() :]:
        if 0 <= low <= high <= white and high - low >= MIN_STANDARD_COVERAGE * white:
            window = 0.0, white
            break
    _check_contrast(ranges, window, origin)
    return window


def select_window(
    run_window: IntensityWindow | None, ranges: IntensityRanges, origin: object
) -> IntensityWindow | None:
    """Return `run_window` if it fits the images, and otherwise a window estimated from them.

    None stands for the full scale of each image's data type.
    """
    if not len(ranges):
        return run_window
    low, high = _compute_value_range(ranges)
    if run_window is None:
        if low >= 0 and high <= ranges[:, 2].max():
            return None
    elif _is_window_suitable(run_window, ranges):
        return run_window
    window = estimate_window(ranges, origin)
    if window and window != run_window and window not in STANDARD_WINDOWS:
        console.log_warning(
            f"The values of {origin} are on another scale than the run's target images. "
            f"Using the intensity window {format_window(window)}, estimated from {origin}."
        )
    return window


def format_window(window: IntensityWindow) -> str:
    return f"{window[0]:g} to {window[1]:g}"


def _replace_no_data(samples: NDArray[Any]) -> NDArray[Any]:
    """Clip a fill value, such as 0, -9999 or 65,535, that would leave the others no contrast.

    Only the minimum and the saturation value qualify: another maximum may be a bright object.
    """
    low, high = samples.min(), samples.max()
    is_saturated = samples.dtype.kind in "iu" and high == np.iinfo(samples.dtype).max
    values = samples[(samples > low) & (samples < high) if is_saturated else samples > low]
    if not values.size:
        return samples
    data_low, data_high = values.min(), values.max()
    max_gap = (float(data_high) - float(data_low)) * 255 / MIN_GRAY_LEVEL_COUNT
    has_low_fill = float(data_low) - float(low) > max_gap
    has_high_fill = float(high) - float(data_high) > max_gap
    # An image with few values is a mask, in which each value is content.
    if not (has_low_fill or has_high_fill) or len(np.unique(values)) < MIN_GRAY_LEVEL_COUNT:
        return samples
    return samples.clip(data_low if has_low_fill else low, data_high if has_high_fill else high)


def _check_contrast(ranges: IntensityRanges, window: IntensityWindow, origin: object) -> None:
    """Raise if `window` would flatten nearly every image, as when each has its own offset."""
    span = np.quantile(ranges[:, 1] - ranges[:, 0], 0.9, method="higher")
    if 0 < 255 * span / (window[1] - window[0]) < MIN_GRAY_LEVEL_COUNT / 2:
        raise UserError(
            f"The values of {origin} need the intensity window {format_window(window)}, but 90% of "
            f"its images span at most {span:g} of that, which 8 bits cannot resolve. "
            "Scale each image to its own range first."
        )


def _is_window_suitable(window: IntensityWindow, ranges: IntensityRanges) -> bool:
    """Return whether `window` neither flattens the images nor clips most of their range."""
    low, high = _compute_value_range(ranges)
    width = window[1] - window[0]
    overlap = min(high, window[1]) - max(low, window[0])
    if low == high:
        return True
    if window == UINT8_WINDOW and overlap < high - low:  # 8-bit data never exceeds its window.
        return False
    min_overlap = MIN_STANDARD_OVERLAP if window in STANDARD_WINDOWS else MIN_ESTIMATED_OVERLAP
    spans, overlaps = np.diff(ranges[:, :2]), np.diff(ranges[:, :2].clip(*window))
    is_contained = overlaps >= min_overlap * spans
    return 255 * overlap / width >= MIN_GRAY_LEVEL_COUNT and bool(is_contained.mean() >= 0.5)


def _compute_value_range(ranges: IntensityRanges) -> tuple[float, float]:
    """Return the range of all images, except a few that lie far outside that of the others."""
    lows, highs, _ = ranges.T
    low = np.quantile(lows, OUTLIER_IMAGE_FRACTION, method="lower")
    high = np.quantile(highs, 1 - OUTLIER_IMAGE_FRACTION, method="higher")
    margin = (high - low) or np.inf
    return float(lows[lows >= low - margin].min()), float(highs[highs <= high + margin].max())
