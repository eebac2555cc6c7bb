"""Copies of an image are grouped, and distinct images are not."""

import os

import numpy as np
import pytest
from PIL import Image

from tests.support.images import create_image, decode_collections, write_image, write_labeled_images
from uda_bench import DataStore
from uda_bench.data.images import duplicates
from uda_bench.data.images.duplicates import group_duplicates


def count_groups(*paths, size=(16, 16)):
    return len(np.unique(group_duplicates(decode_collections(*paths, size=size))))


def create_photo(seed):
    pixels = np.random.default_rng(seed).integers(256, size=(9, 12, 3), dtype=np.uint8)
    return Image.fromarray(pixels).resize((320, 240), Image.Resampling.BICUBIC)


def test_reencoded_and_resized_photos_are_grouped_but_edited_ones_are_not():
    for seed in range(5):
        photo = create_photo(seed)
        write_image(f"copies/{seed}.png", photo)
        write_image(f"copies/{seed}.jpg", photo, quality=60)
        write_image(f"copies/{seed}.webp", photo, quality=90)
        write_image(f"copies/{seed}-small.jpg", photo.resize((160, 120)), quality=90)
        write_image(f"edits/{seed}-gray.jpg", photo.convert("L"), quality=90)
        photo.paste((0, 0, 0), (100, 100, 106, 106))
        write_image(f"edits/{seed}-defect.jpg", photo, quality=90)
    assert count_groups("copies") == 5
    assert count_groups("copies", "edits") == 15


def test_lossless_images_match_only_if_their_pixels_are_equal():
    pixels = create_image(0, 0, (16, 16))
    write_image("images/a.png", pixels), write_image("images/b.bmp", pixels)
    pixels[3, 3] += 1
    write_image("images/c.png", pixels)
    assert count_groups("images") == 2


def test_16_bit_copies_match_whatever_their_pixels_after_quantization():
    for index in range(3):
        samples = create_image(0, index)[..., 0].astype(np.uint16) * 257
        write_image(f"images/{index}.png", samples), write_image(f"images/{index}.tif", samples)
    collections = decode_collections("images")
    collections[0].summaries["pixel_digest"] = np.arange(6)
    assert len(np.unique(group_duplicates(collections))) == 3


def test_similar_frames_need_a_linear_number_of_comparisons(monkeypatch):
    for index in range(60):
        frame = np.array(create_photo(0).resize((64, 64)))
        frame[index : index + 2, 30:32] ^= 128
        write_image(f"frames/{index}.jpg", frame, quality=90)
    comparisons = []
    monkeypatch.setattr(duplicates, "is_reencoded_copy", lambda *pair: comparisons.append(pair))
    assert count_groups("frames") == 60
    assert 0 < len(comparisons) <= 60


@pytest.mark.real_data
@pytest.mark.parametrize("quality", [75, 95])
def test_the_most_similar_real_digits_stay_distinct(quality):
    train = DataStore(os.environ["UDA_BENCH_TEST_DATA"]).load("usps").train
    ones = np.unique(train.images[train.labels == 1, ..., 0], axis=0)[:700]
    write_labeled_images("ones", ones, [1] * len(ones), ".jpg", quality=quality)
    assert count_groups("ones") == len(ones)
