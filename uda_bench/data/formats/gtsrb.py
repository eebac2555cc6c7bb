"""GTSRB: PPM files of any size, with CSV files that give each sign's bounding box and class."""

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from uda_bench.data.archives import read_members
from uda_bench.data.dataset import Images, Split, Splits
from uda_bench.data.formats.image_files import decode_rgb, resize_by_area
from uda_bench.utils import console

IMAGE_SIZE = 40

type Row = dict[str, str]


def read_splits(train_path: Path, test_path: Path, test_labels_path: Path) -> Splits:
    return {
        "train": read_train_split(train_path),
        "test": _read_test_split(test_path, test_labels_path),
    }


def crop_sign(image: Images, row: Mapping[str, Any]) -> Images:
    """Crop `image` to the bounding box in `row`, and resize it to IMAGE_SIZE."""
    left, top, right, bottom = (int(row[f"Roi.{key}"]) for key in ("X1", "Y1", "X2", "Y2"))
    # As in French et al., the right and bottom coordinates are exclusive.
    return resize_by_area(image[top:bottom, left:right], IMAGE_SIZE)


def read_train_split(path: Path) -> Split:
    """Read one directory and CSV file per class. File names repeat between directories."""
    files = read_members(path, r".*\.ppm|GT-\d+\.csv")
    rows = {
        f"{csv_path.rpartition('/')[0]}/{row['Filename']}": row
        for csv_path in sorted(name for name in files if name.lower().endswith(".csv"))
        for row in _parse_rows(csv_path, files[csv_path])
    }
    return _decode_split(rows, files)


def _read_test_split(path: Path, labels_path: Path) -> Split:
    files = read_members(path, r".*\.ppm")
    files = {name.rpartition("/")[2]: content for name, content in files.items()}
    rows = {
        row["Filename"]: row
        for name, content in read_members(labels_path, r"GT-final_test\.csv").items()
        for row in _parse_rows(name, content)
    }
    return _decode_split(rows, files)


def _parse_rows(name: str, content: bytes) -> list[Row]:
    reader = csv.DictReader(content.decode("utf-8-sig").splitlines(), delimiter=";")
    if not {"Filename", "Roi.X1", "ClassId"} <= set(reader.fieldnames or ()):
        raise ValueError(f"{name} does not start with the publisher's header, Filename;Width;...")
    return list(reader)


def _decode_split(rows: dict[str, Row], files: dict[str, bytes]) -> Split:
    if not rows:
        raise ValueError("no GT-*.csv file lists any image")
    images = np.empty((len(rows), IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8)
    with console.track_progress("Decoding images", len(rows)) as advance:
        for index, (name, row) in enumerate(rows.items()):
            images[index] = crop_sign(decode_rgb(name, files[name]), row)
            advance(1)
    return Split(images, [int(row["ClassId"]) for row in rows.values()])
