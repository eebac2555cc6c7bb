"""A directory entry matches a dataset's file only by both name and type."""

from pathlib import Path

import pytest

from tests.support import published_files
from tests.support.dataset_server import create_file
from tests.support.published_files import write_files
from uda_bench import DataStore
from uda_bench.data.published.datasets import DATASET_SPECS
from uda_bench.data.published.discovery import find_files

DATA = Path("data")


@pytest.mark.parametrize("dataset_spec", DATASET_SPECS.values(), ids=DATASET_SPECS)
@pytest.mark.parametrize("in_dataset_directory", [False, True])
def test_an_entry_of_the_wrong_type_is_not_matched(dataset_spec, in_dataset_directory):
    directory = DATA / (dataset_spec.directory_name if in_dataset_directory else "")
    for distribution in dataset_spec.distributions:
        for file in distribution.files:
            for name in (file.name, *file.unpacked_file_names):
                write_files({"notes.txt": b"Text"}, directory / name)
            write_files(dict.fromkeys(file.unpacked_directory_names, b"Text"), directory)
        assert not any(find_files(DATA, dataset_spec, distribution))


def test_a_file_is_found_inside_a_directory_of_the_same_name():
    """Kaggle's copy of MNIST has this layout."""
    for name, content in published_files.create_mnist()[0].items():
        write_files({name: content}, DATA / "mnist" / name.removesuffix(".gz"), unpacked=True)
    assert len(DataStore().load("mnist").train) == 10


def test_an_empty_directory_does_not_hide_another_distribution():
    write_files(published_files.create_synsigns_sample()[0], DATA / "synsigns")
    (DATA / "synsigns" / "synthetic_data").mkdir()
    assert len(DataStore().load("synsigns").train) == 10


def test_the_repacked_office_31_archive_is_read():
    content = create_file("office31.tar.gz", "office31/webcam")
    write_files({"office31.tar.gz": content}, DATA / "office31")
    assert len(DataStore().load("office31/webcam").train) == 2
