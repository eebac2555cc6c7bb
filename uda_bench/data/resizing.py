"""Resizing a plugin's pair of in-memory photos to a protocol's image size."""

from dataclasses import replace

import numpy as np
from PIL import Image

from uda_bench.data.dataset import Dataset, Split
from uda_bench.data.images.decoding import ResizeSpec, resize_image
from uda_bench.data.pair import Pair


def resize_pair(pair: Pair, resize: ResizeSpec) -> Pair:
    source, target = (_resize_dataset(dataset, resize) for dataset in (pair.source, pair.target))
    return replace(pair, source=source, target=target)


def _resize_dataset(dataset: Dataset, resize: ResizeSpec) -> Dataset:
    train = _resize_split(dataset.train, resize)
    test = train if dataset.test is dataset.train else dataset.test
    if test is not None and test is not train:
        test = _resize_split(test, resize)
    return replace(dataset, train=train, test=test, fingerprint="")


def _resize_split(split: Split, resize: ResizeSpec) -> Split:
    images = np.empty((len(split), resize.height, resize.width, 3), np.uint8)
    is_grayscale = split.images.shape[3] == 1
    for index, row in enumerate(split.rows):
        pixels = split.images[row, ..., 0] if is_grayscale else split.images[row]
        images[index] = resize_image(Image.fromarray(pixels), resize)
    return Split(images, split.labels)
