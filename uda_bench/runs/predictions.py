"""The files of a run's predictions at each checkpoint."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uda_bench.utils.files import StrPath, open_atomic_writer

# Compressing more than this would take longer than scoring the checkpoint.
MAX_COMPRESSED_BYTES = 8 << 20


def save_predictions(run_directory: StrPath, step: int, arrays: Mapping[str, NDArray[Any]]) -> None:
    size = sum(array.nbytes for array in arrays.values())
    save_arrays = np.savez_compressed if size <= MAX_COMPRESSED_BYTES else np.savez
    with open_atomic_writer(_get_predictions_path(run_directory, step)) as file:
        save_arrays(file, allow_pickle=False, **arrays)


def load_predictions(run_directory: StrPath, step: int, *names: str) -> list[NDArray[Any]] | None:
    """Return the arrays `names`, or None if one is missing, as it is for a copied record."""
    try:
        with np.load(_get_predictions_path(run_directory, step)) as stored:
            return [stored[name] for name in names]
    except OSError, KeyError, ValueError, EOFError, zipfile.BadZipFile, zlib.error:
        return None


def _get_predictions_path(run_directory: StrPath, step: int) -> Path:
    return Path(run_directory, "predictions", f"step-{step}.npz")
