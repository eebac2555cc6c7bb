"""Directories of small image files, in which the position of a bar encodes the class."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

import uda_bench
from uda_bench.data.images.collection import read_manifest
from uda_bench.data.images.decoding import ResizeSpec
from uda_bench.data.images.pixel_cache import load_decoded_images

CLASSES = "cat", "dog", "eel"


def create_image(label, seed, size=(20, 20)):
    pixels = np.random.RandomState(seed).randint(0, 90, (*size, 3)).astype(np.uint8)
    start = label * size[0] // 4
    pixels[start : start + size[0] // 4, :, label % 3] += 160
    return pixels


def load_digit_images(side=16):
    """Return scikit-learn's handwritten digits as uint8 images, and their labels."""
    digits = load_digits()
    images = (Image.fromarray(np.uint8(pixels * 255 / 16)) for pixels in digits.images)
    resized = [image.resize((side, side), Image.Resampling.BILINEAR) for image in images]
    return np.array(resized), digits.target


def write_image(path, image, **keywords):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **keywords)
    return Path(path)


def write_labeled_images(root, images, labels, suffix=".png", **keywords):
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        write_image(Path(root, str(label), f"{index:04}{suffix}"), image, **keywords)
    return Path(root)


def write_class_directories(
    root, classes=CLASSES, image_count=6, seed=0, size=(20, 20), suffix="png"
):
    for label, name in enumerate(classes):
        for index in range(image_count):
            image = create_image(label, 10_000 * seed + 100 * label + index, size)
            write_image(Path(root, name, f"{label}-{index}.{suffix}"), image)
    return Path(root)


def write_source_and_target():
    write_class_directories("source")
    write_class_directories("target", image_count=10, seed=1)


def decode_collections(*paths, size=(8, 8)):
    manifests = [read_manifest(Path(path), Path("cache")) for path in paths]
    return load_decoded_images(manifests, ResizeSpec(*size), Path("cache"))


def run_custom_pair(method="dwt", **keywords):
    """Train a few steps, by default on the directories of `write_source_and_target`."""
    defaults = {"source": "source", "target": "target", "steps": 4, "batch_size": 8}
    record = uda_bench.run(method, device="cpu", precision="float32", **defaults | keywords)
    assert record.status == "finished", record.error
    return record


def read_csv_rows(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
