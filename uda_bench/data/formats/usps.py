"""USPS as text: a line for each image, with its label and 256 values from -1 to 1."""

import io
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from uda_bench.data.archives import read_bytes
from uda_bench.data.dataset import Split, Splits


def read_columns(train_path: Path, test_path: Path) -> Splits:
    """Read zip.train and zip.test, whose labels are the digits."""

    def read_split(path: Path) -> Split:
        if not (content := read_bytes(path)).strip():
            raise ValueError(f"{path.name} is empty")
        table = np.loadtxt(io.BytesIO(content), ndmin=2)
        return _create_split(table[:, 1:], table[:, 0])

    return {"train": read_split(train_path), "test": read_split(test_path)}


def read_libsvm(train_path: Path, test_path: Path) -> Splits:
    """Read usps and usps.t, whose labels are the digits plus one."""
    from sklearn.datasets import load_svmlight_file

    def read_split(path: Path) -> Split:
        content = io.BytesIO(read_bytes(path))
        values, labels = load_svmlight_file(content, n_features=256, zero_based=False)
        return _create_split(values.toarray(), labels - 1)

    return {"train": read_split(train_path), "test": read_split(test_path)}


def _create_split(values: NDArray[np.float64], digits: NDArray[np.float64]) -> Split:
    images = np.rint((values + 1) * 127.5).clip(0, 255).astype(np.uint8)
    return Split(images.reshape(len(digits), 16, 16), digits)
