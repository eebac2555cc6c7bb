"""MNIST's IDX files."""

import struct
from pathlib import Path

import numpy as np

from uda_bench.data.archives import read_bytes
from uda_bench.data.dataset import Images, Split, Splits


def read_splits(
    train_images: Path, train_labels: Path, test_images: Path, test_labels: Path
) -> Splits:
    return {
        "train": Split(_read_array(train_images), _read_array(train_labels)),
        "test": Split(_read_array(test_images), _read_array(test_labels)),
    }


def _read_array(path: Path) -> Images:
    content = read_bytes(path)
    if not content.startswith(b"\0\0\x08"):
        raise ValueError(f"{path.name} is not an IDX file of bytes")
    shape = struct.unpack_from(f">{content[3]}I", content, 4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)
