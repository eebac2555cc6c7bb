"""CIFAR-10's Python 2 pickles, read without executing any code."""

import io
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from uda_bench.data.archives import index_by_file_name, read_members
from uda_bench.data.dataset import Split, Splits


def read_splits(archive: Path) -> Splits:
    files = index_by_file_name(read_members(archive, r"data_batch_\d|test_batch"))
    return {
        "train": _unpickle_split([files[f"data_batch_{number}"] for number in range(1, 6)]),
        "test": _unpickle_split([files["test_batch"]]),
    }


def _unpickle_split(contents: list[bytes]) -> Split:
    batches = [
        _RestrictedUnpickler(io.BytesIO(content), encoding="latin1").load() for content in contents
    ]
    planes = np.concatenate([batch["data"].values for batch in batches]).reshape(-1, 3, 32, 32)
    labels = [label for batch in batches for label in batch["labels"]]
    return Split(planes.transpose(0, 2, 3, 1), labels)


class _PickledArray:
    """A stub for numpy's array and dtype that keeps only the bytes of the pickled state."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        if isinstance(content := state[-1], str | bytes):
            pixel_bytes = content.encode("latin1") if isinstance(content, str) else content
            self.values = np.frombuffer(pixel_bytes, np.uint8)


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return _PickledArray
        raise pickle.UnpicklingError(f"a batch would run {module}.{name}, which is not allowed")
