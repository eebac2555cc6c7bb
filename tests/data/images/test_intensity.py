"""Estimation and reuse of intensity windows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.images import load_digit_images
from uda_bench import UserError
from uda_bench.data.images.intensity import (
    UINT8_WINDOW,
    estimate_window,
    measure_range,
    quantize_samples,
    select_window,
)

DIGITS = load_digit_images()[0][:150].astype(float)


def measure_ranges(images):
    return np.array([measure_range(image) for image in images])


@given(
    st.integers(0, 30_000),
    st.floats(1, 50),
    st.sampled_from([np.uint16, np.int32, np.float32]),
    st.integers(0, 100),
)
def test_a_window_recovers_the_8_bit_images_despite_hot_pixels(offset, gain, dtype, seed):
    images = (300 + offset + gain * DIGITS).round().astype(dtype)
    rows, columns = np.random.default_rng(seed).integers(16, size=(2, len(images)))
    images[np.arange(len(images)), rows, columns] = 65_535
    images[seed, :4] = 65_535  # One image with a saturated region.
    window = estimate_window(measure_ranges(images), "images")
    assert window == estimate_window(measure_ranges(images[::-1]), "images")
    errors = np.abs(quantize_samples(images, window) - DIGITS)
    assert errors[images < 65_535].max() <= 3


@pytest.mark.parametrize(
    ("images", "expected"),
    [
        (np.uint16(DIGITS * 200), (0, 65_535)),
        (np.uint16(DIGITS), (0, 255)),
        (np.int64(DIGITS / 16), (0, 255)),
        (DIGITS / 400, (0, 1)),
        (DIGITS, (0, 255)),
        (DIGITS > 100, (0, 1)),
        (np.full((2, 4, 4), 900, np.uint16), (0, 65_535)),
        (np.full((2, 4, 4), -5.0), (-5, -4)),
        (np.uint16(np.eye(4)[None] * 700), (0, 700)),
    ],
)
def test_values_that_fill_a_standard_window_keep_it(images, expected):
    assert estimate_window(measure_ranges(images), "images") == expected


def test_integer_and_float_images_mix_only_on_their_standard_scales():
    assert estimate_window(measure_ranges([*DIGITS / 255, *np.uint16(DIGITS * 257)]), "x") is None
    with pytest.raises(UserError, match="x mixes integer and floating-point"):
        estimate_window(measure_ranges([*DIGITS / 255, *np.uint16(DIGITS)]), "x")


@pytest.mark.parametrize(
    ("run_window", "value_range", "expected"),
    [
        ((100, 400), (150, 200, 65_535), (100, 400)),
        ((100, 400), (90, 900, 65_535), (100, 400)),
        ((100, 400), (0, 1, 1), (0, 1)),
        ((100, 400), (370, 670, 65_535), (370, 670)),
        ((0, 1), (-0.02, 1.03, 1), (0, 1)),
        ((0, 1), (-1, 1, 1), (-1, 1)),
        ((0, 1), (0, 16, 65_535), (0, 16)),
        ((0, 65_535), (130, 380, 65_535), (130, 380)),
        (UINT8_WINDOW, (130, 380, 65_535), (130, 380)),
        (None, (130, 380, 65_535), None),
        (None, (-3, 3, 1), (-3, 3)),
    ],
)
def test_the_window_of_a_run_is_used_where_it_fits(run_window, value_range, expected):
    assert select_window(run_window, np.array([value_range], float), "images") == expected


def test_one_image_far_outside_the_window_of_a_run_does_not_replace_it():
    ranges = np.array([(110, 390, 65_535), (120, 380, 65_535), (100, 9_000, 65_535)], float)
    assert select_window((100, 400), ranges, "images") == (100, 400)


@pytest.mark.parametrize(
    ("dtype", "fill_values"),
    [
        (np.uint16, [0]),
        (np.uint16, [65_535]),
        (np.uint16, [0, 65_535]),
        (np.int16, [-32_768]),
        (np.float32, [-9_999]),
        (np.float32, [np.finfo(np.float32).min]),
    ],
)
def test_no_data_regions_do_not_widen_the_window(dtype, fill_values):
    images = (DIGITS + 20_000).astype(dtype)
    for index, value in enumerate(fill_values):
        images[:, 2 * index : 2 * index + 2, :3] = value
    assert estimate_window(measure_ranges(images), "images") == pytest.approx(
        (20_000, 20_255), abs=2
    )


def test_masks_and_bright_objects_are_not_no_data():
    mask = np.uint16([[0, 0, 60_000, 60_001]] * 2)
    bright_object = DIGITS[0] / 25_500
    bright_object[:4, :4] = 1
    assert measure_range(mask)[:2] == (0, 60_001)
    assert measure_range(bright_object)[:2] == (0, 1)


def test_images_whose_offsets_exceed_their_contrast_are_refused():
    offsets = np.linspace(0, 60_000, len(DIGITS))[:, None, None]
    with pytest.raises(UserError, match="Scale each image to its own range"):
        estimate_window(measure_ranges(np.uint16(DIGITS + offsets)), "images")
