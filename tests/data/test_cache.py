"""Listing, pruning and repairing the cache."""

import shutil
from pathlib import Path

import numpy as np

from tests.support.images import decode_collections, write_class_directories
from uda_bench import DataStore


def test_prune_deletes_only_rebuildable_entries(cli):
    decode_collections(write_class_directories("kept"), write_class_directories("removed"))
    shutil.rmtree("removed")
    foreign_files = [
        Path("cache", name)
        for name in (
            "notes.txt",
            "photos/images.npy",
            "backup-20260101-0123456789ab/thesis.tex",
            "arrays-0123456789abcdef/source.npy",
        )
    ]
    for path in foreign_files:
        path.parent.mkdir(exist_ok=True)
        path.write_text("content")
    status, output, _ = cli("data cache --cache cache")
    assert (status, str(Path("kept").resolve()) in output, "never pruned" in output) == (
        0,
        True,
        True,
    )
    assert " kB in 3 entries" in output

    assert " in 1 entries" in cli("data prune --stale --cache cache")[1]
    assert "kept" in cli("data cache --cache cache")[1]
    assert " in 1 entries" in cli("data prune --cache cache")[1]
    assert {path for path in Path("cache").rglob("*") if path.is_file()} == set(foreign_files)


def test_a_zeroed_dataset_is_rebuilt(capsys):
    expected = np.array(DataStore(cache="cache").load("optdigits").train.images)
    with next(Path("cache").rglob("train-images.npy")).open("r+b") as file:
        file.seek(1_000)
        file.write(bytes(1_000))
    assert np.array_equal(DataStore(cache="cache").load("optdigits").train.images, expected)
    assert "is damaged. Rebuilding it." in capsys.readouterr().err
