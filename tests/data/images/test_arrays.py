"""Images in arrays, .npy files and .npz files."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.support.images import create_image, decode_collections
from uda_bench import UserError
from uda_bench.data.images.arrays import store_arrays
from uda_bench.data.images.collection import read_manifest

IMAGES = np.array([create_image(seed % 3, seed, (8, 8)) for seed in range(6)])
LABELS = np.arange(6) % 3


@pytest.mark.parametrize(
    "arrays",
    [
        {"images": IMAGES, "labels": LABELS},
        {"images": IMAGES, "labels": np.eye(3)[LABELS]},
        {"arr_1": LABELS[:, None] * 1.0, "arr_0": IMAGES.transpose(0, 3, 1, 2) / 255},
        {"x": (IMAGES.astype(np.uint16) * 257).astype(">u2"), "y": LABELS.astype("S"), "rate": 5},
    ],
)
def test_an_npz_is_read_by_the_shapes_of_its_arrays(arrays):
    np.savez_compressed("data.npz", **arrays)
    [decoded] = decode_collections("data.npz")
    assert np.array_equal(decoded.images, IMAGES)
    assert decoded.manifest.labels == list(map(str, LABELS))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x_train": IMAGES, "x_test": IMAGES[:2]}, r"x_train \(6, 8, 8, 3\), x_test"),
        ({"x": IMAGES, "y": LABELS, "site": LABELS}, r"y \(6,\), site \(6,\)"),
        ({"x": IMAGES, "y": LABELS.astype(object)}, "cannot be read"),
        ({"x": IMAGES, "y": np.ones((6, 3))}, r"labels of shape \(6, 3\)"),
        ({"x": np.zeros((6, 8, 8, 13))}, r"shape \(6, 8, 8, 13\)"),
    ],
)
def test_an_ambiguous_npz_is_refused_with_its_contents(arrays, message):
    np.savez("data.npz", **arrays)
    with pytest.raises(UserError, match=message):
        decode_collections("data.npz")


@pytest.mark.parametrize(
    ("sidecar", "labels"),
    [
        (None, None),
        ('{"camera": 3}', None),
        ("[{}]", None),
        ("not JSON", None),
        ("[0, 1, 2, 0, 1, 2]", list("012012")),
    ],
)
def test_an_npy_takes_labels_only_from_a_json_list(sidecar, labels):
    np.save("x.npy", np.asfortranarray(IMAGES))
    if sidecar:
        Path("x.json").write_text(sidecar)
    [decoded] = decode_collections("x.npy")
    assert np.array_equal(decoded.images, IMAGES)
    assert (decoded.manifest.labels, decoded.manifest.label_error) == (labels, "")


def test_a_label_list_of_another_length_and_truncated_files_are_reported():
    np.save("x.npy", IMAGES), np.savez("x.npz", IMAGES)
    Path("x.json").write_text("[0, 1]")
    assert "x.json have labels of shape (2,)" in read_manifest(Path("x.npy"), Path()).label_error
    for name in ("x.npy", "x.npz"):
        os.truncate(name, 300)
        with pytest.raises(UserError, match=name):
            decode_collections(name)


def test_a_matrix_is_one_image_unless_its_rows_can_be_flattened_images():
    for shape in ((30, 40), (16, 16)):
        assert len(decode_collections(store_arrays(np.zeros(shape), "x", Path()))[0].images) == 1
    with pytest.raises(UserError, match=r"\(1, 50, 784\) or to \(50, 28, 28\)"):
        store_arrays(np.zeros((50, 784)), "x", Path())


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (torch.zeros(2, 3, 8, 8, requires_grad=True), "Cannot convert the x .*detach"),
        (torch.zeros(2, 3, 8, 8, dtype=torch.bfloat16), "Cannot convert the x .*BFloat16"),
        (["a.png", "b.png"], "one path, got 2"),
        ([Path("a"), Path("b")], "one path, got 2"),
    ],
)
def test_values_that_are_not_arrays_are_refused_with_the_cause(images, message):
    with pytest.raises(UserError, match=message):
        store_arrays(images, "x", Path())
