"""Parquet files from the Hugging Face hub, with one encoded image per row."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from uda_bench.data.archives import UnsafeArchiveError, get_max_decompressed_size
from uda_bench.data.dataset import Images, Split, Splits
from uda_bench.data.formats.image_files import decode_rgb
from uda_bench.utils import console

type Row = dict[str, Any]


def read_splits(
    train_path: Path,
    test_path: Path,
    *,
    image_column: str = "image",
    label_column: str = "label",
    image_size: int = 32,
    transform: Callable[[Images, Row], Images] = lambda image, _: image,
) -> Splits:
    """Read both splits. `transform` maps a decoded image and its row to `image_size` pixels."""

    def read_split(path: Path) -> Split:
        with open_parquet(path) as parquet_file:
            row_count = parquet_file.metadata.num_rows
            _check_decoded_size(path, row_count * image_size**2 * 3)
            images, labels = np.empty((row_count, image_size, image_size, 3), np.uint8), []
            with console.track_progress("Decoding images", row_count) as advance:
                for index, row in enumerate(iterate_rows(parquet_file)):
                    image = decode_rgb(f"row {index}", row[image_column]["bytes"])
                    images[index] = transform(image, row)
                    labels.append(row[label_column])
                    advance(1)
        return Split(images, labels)

    return {"train": read_split(train_path), "test": read_split(test_path)}


def open_parquet(path: Path) -> Any:
    """Return a `pyarrow.parquet.ParquetFile` that reads only the rows being iterated."""
    from pyarrow.parquet import ParquetFile

    return ParquetFile(path, pre_buffer=False, buffer_size=1 << 20)


def iterate_rows(parquet_file: Any) -> Iterator[Row]:
    for batch in parquet_file.iter_batches(batch_size=64, use_threads=False):
        yield from batch.to_pylist()


def _check_decoded_size(path: Path, byte_count: int) -> None:
    if byte_count > (limit := get_max_decompressed_size(path.stat().st_size)):
        raise UnsafeArchiveError(f"{path} inflates beyond the limit of {limit:,} bytes.")
