"""The list of a run's test images, which shows the held-out split and is an input for `predict`."""

import os
from functools import cache
from pathlib import Path

from uda_bench.data.images.pixel_cache import FileSplit
from uda_bench.data.pair import Pair
from uda_bench.utils.spreadsheet import write_csv

TEST_IMAGES_FILE = "test-images.csv"


def write_test_image_list(run_directory: Path, pair: Pair) -> None:
    """Write paths relative to `run_directory`, so that they survive a move of the project."""
    test = pair.target.test
    if not isinstance(test, FileSplit) or not test.paths or pair.transductive:
        return
    assert test.labels is not None
    # The operating system resolves ".." from the physical directory.
    start = run_directory.resolve()

    @cache
    def get_relative_directory(directory: Path) -> Path:
        # relpath collapses "..", which only resolve does correctly after a symbolic link.
        directory = directory.resolve() if ".." in directory.parts else directory.absolute()
        is_same_drive = directory.drive == start.drive
        return Path(os.path.relpath(directory, start)) if is_same_drive else directory

    rows = sorted(
        ((get_relative_directory(path.parent) / path.name).as_posix(), pair.target.classes[label])
        for path, label in zip(
            (Path(test.paths[row]) for row in test.rows), test.labels, strict=True
        )
    )
    write_csv(run_directory / TEST_IMAGES_FILE, [("path", "label"), *rows])
