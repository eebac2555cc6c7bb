"""The MATLAB files of SVHN and Syn-Digits."""

import math
import os
import re
from pathlib import Path
from typing import IO

import numpy as np

from uda_bench.data.archives import UnsafeArchiveError, get_max_decompressed_size, iterate_members
from uda_bench.data.dataset import Split, Splits

_VARIABLES = "X", "y"


def read_splits(train_path: Path, test_path: Path) -> Splits:
    with train_path.open("rb") as train_file, test_path.open("rb") as test_file:
        return {"train": _read_split(train_file), "test": _read_split(test_file)}


def read_syndigits_archive(archive: Path) -> Splits:
    splits = {
        name.rpartition("/")[2].lower(): _read_split(file)
        for name, file in iterate_members(archive, r"synth_(train|test)_32x32\.mat")
    }
    return {name: splits[f"synth_{name}_32x32.mat"] for name in ("train", "test")}


def _read_split(file: IO[bytes]) -> Split:
    from scipy.io import loadmat

    _check_decompressed_size(file)
    arrays = loadmat(file, variable_names=_VARIABLES)
    # X is (row, column, channel, image), and the label 10 is the digit 0.
    return Split(arrays["X"].transpose(3, 0, 1, 2), arrays["y"].ravel() % 10)


def _check_decompressed_size(file: IO[bytes]) -> None:
    """Check the decompressed size from the variables' headers, before reading their data."""
    from scipy.io import whosmat

    byte_count = 0
    for name, shape, matlab_class in whosmat(file):
        if name in _VARIABLES:
            # The shape of a cell or a struct does not determine its size.
            if not re.fullmatch(r"u?int\d+|single|double", matlab_class):
                raise ValueError(f"{name} is not an array of numbers")
            byte_count += math.prod(shape) * np.dtype(matlab_class).itemsize
    if byte_count > (limit := get_max_decompressed_size(file.seek(0, os.SEEK_END))):
        raise UnsafeArchiveError(f"{file.name} inflates beyond the limit of {limit:,} bytes.")
    file.seek(0)
