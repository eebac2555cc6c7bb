"""Excerpts of published image lists."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.images import create_image, write_image
from uda_bench.data.images.classes import ClassIndex
from uda_bench.data.images.list_files import read_list_file

TEST_DATA_DIRECTORY = os.environ.get("UDA_BENCH_TEST_DATA")


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "dropped_count", "class_count"),
    [("office-home-real-world", 4, 65), ("office31-webcam", 4, 31), ("visda-validation", 3, 12)],
)
def test_published_lists_take_class_names_from_directories(name, dropped_count, class_count):
    lines = (
        Path(shutil.copy(Path(TEST_DATA_DIRECTORY, f"{name}.txt"), "list.txt"))
        .read_text()
        .splitlines()
    )
    paths = [Path(*Path(line.rpartition(" ")[0]).parts[dropped_count:]) for line in lines]
    for path in paths:
        write_image(str(path).replace("Real_World", "Real World"), create_image(0, 0))
    manifest = read_list_file(Path("list.txt"))
    classes = ClassIndex.from_manifest(manifest)
    assert len(classes.names) == class_count
    assert [classes.names[index] for index in classes.get_label_indices(manifest)] == [
        path.parent.name for path in paths
    ]
