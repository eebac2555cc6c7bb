"""The feature vectors of an array of images, encoded once into a memory-mapped file."""

import hashlib
import json
import mmap
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from uda_bench.data import cache
from uda_bench.data.dataset import Images, iterate_chunks
from uda_bench.utils import console

BATCH_SIZE = 16

_FEATURES_FILE = "features.npy"
# `ensure_entry` keeps hidden files, so an interrupted encoding resumes from this one.
_UNFINISHED_FILE = ".features.npy"

type Features = NDArray[np.float32]


def load_features(
    cache_directory: Path,
    images: Images,
    key: object,
    encode_rows: Callable[[slice], Features],
    description: str,
) -> Features:
    """Return a row of features for each of `images`, calling `encode_rows` only if none are cached.

    `key` is JSON-serializable, and has everything but the images that determines the features.
    """
    entry = _get_entry(cache_directory, images, key)
    path, unfinished_path = entry / _FEATURES_FILE, entry / _UNFINISHED_FILE

    def encode_images() -> None:
        _append_features(unfinished_path, len(images), encode_rows, description)
        unfinished_path.rename(path)

    cache.ensure_entry(entry, path.exists, encode_images)
    return np.load(path, mmap_mode="r")


def _get_entry(cache_directory: Path, images: Images, key: object) -> cache.CacheEntry:
    """Identify `images` by their file if they are all of one, which is faster than by content."""
    digest = hashlib.sha256(json.dumps([key, images.shape]).encode())
    files: list[str] = []
    if isinstance(images, np.memmap) and isinstance(images.base, mmap.mmap):
        files = [str(images.filename)]
    else:
        for chunk in iterate_chunks(images):
            digest.update(chunk.data)
    name = f"features-{digest.hexdigest()[:16]}"
    return cache.get_entry_for_files(cache_directory, name, [*map(Path, files)], files)


def _append_features(
    path: Path, image_count: int, encode_rows: Callable[[slice], Features], description: str
) -> None:
    """Complete the .npy file at `path`, keeping the batches that an earlier attempt wrote."""
    console.log_info(f"Encoding {description} ({image_count:,} images), which happens only once")
    first_batch = encode_rows(slice(0, BATCH_SIZE))
    path.touch()
    with path.open("r+b") as file:
        cache.write_npy_header(file, (image_count, *first_batch.shape[1:]), first_batch.dtype.str)
        header_size = file.tell()
        file.write(first_batch.tobytes())
        # The last batch of an earlier attempt may be incomplete, so it is encoded again.
        written_count = (file.seek(0, 2) - header_size - 1) // first_batch.nbytes
        batch_count = max(written_count, 1)
        file.truncate(file.seek(header_size + batch_count * first_batch.nbytes))
        first_row = batch_count * BATCH_SIZE
        with console.track_progress("Encoding", image_count, first_row) as advance:
            for start in range(first_row, image_count, BATCH_SIZE):
                features = encode_rows(slice(start, start + BATCH_SIZE))
                file.write(features.tobytes())
                advance(len(features))
