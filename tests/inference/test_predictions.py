"""Prediction with one run or an ensemble."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import uda_bench
from tests.support.images import (
    CLASSES,
    create_image,
    read_csv_rows,
    run_custom_pair,
    write_class_directories,
    write_source_and_target,
)
from uda_bench import UserError


@pytest.fixture(autouse=True)
def image_directories(isolated):
    write_source_and_target()


def test_an_ensemble_averages_probabilities_and_needs_the_same_classes():
    write_class_directories("two", CLASSES[:2])
    runs = [run_custom_pair(source="two", target="two", seed=seed).run_dir for seed in (0, 1)]

    def get_cat_probability(run_dirs):
        frame = uda_bench.predict(run_dirs, "two")
        return np.where(frame.label == "cat", frame.confidence, 1 - frame.confidence)

    assert get_cat_probability(runs) == pytest.approx(
        sum(map(get_cat_probability, runs)) / 2, abs=1e-5
    )
    with pytest.raises(UserError, match="differs from the first in eel"):
        uda_bench.predict([runs[0], run_custom_pair().run_dir], "two")


def test_a_class_named_like_a_formula_stays_text_and_reads_back(cli):
    for directory in ("source", "target"):
        for name in CLASSES:
            Path(directory, name).rename(Path(directory, f"={name}()"))
    record = run_custom_pair()
    cli("predict -o out.csv", record.run_dir, "target")
    assert all(row["label"].startswith("'=") for row in read_csv_rows("out.csv"))
    assert uda_bench.predict(record.run_dir, "out.csv").attrs["accuracy"] == 100
    assert "would overwrite" in cli("predict -o out.csv", record.run_dir, "out.csv")[2]


@pytest.mark.parametrize(
    "convert",
    [
        lambda pixels: pixels.astype(np.uint16) * 257,
        lambda pixels: pixels.astype(np.uint16) + 900,
        lambda pixels: pixels.astype(np.int64),
        lambda pixels: pixels.astype(np.float32),
        lambda pixels: pixels / 127.5 - 1,
    ],
)
def test_an_8_bit_run_classifies_values_of_any_scale(convert):
    images = np.array([create_image(seed % 3, seed) for seed in range(9)])
    run_directory = run_custom_pair().run_dir
    expected, actual = (uda_bench.predict(run_directory, x) for x in (images, convert(images)))
    assert actual.confidence.to_numpy() == pytest.approx(expected.confidence.to_numpy(), abs=0.005)


def test_a_dark_image_keeps_the_window_of_its_run():
    images = np.array([create_image(seed % 3, seed) for seed in range(9)], np.uint16) * 4 + 500
    record = run_custom_pair(target=images)
    images[0] = 500 + (images[0] - 500) // 20
    single, batch = (uda_bench.predict(record.run_dir, x) for x in (images[0], images))
    assert single.confidence[0] == pytest.approx(batch.confidence[0], abs=1e-5)


def test_predict_adds_nothing_to_the_cache_and_shows_paths_in_the_archive(capsys):
    run_directory = run_custom_pair(cache="cache").run_dir
    before = sorted(Path("cache").rglob("*"))
    capsys.readouterr()
    uda_bench.predict(run_directory, "target", cache="cache")
    assert "Decoding" not in capsys.readouterr().err
    shutil.make_archive("new", "zip", write_class_directories("new", seed=2))
    for images in (create_image(0, 0), "new", "new.zip"):
        frame = uda_bench.predict(run_directory, images, cache="cache")
        assert sorted(Path("cache").rglob("*")) == before
    assert frame.path[0] == "new.zip/cat/0-0.png"


def test_images_of_a_class_that_the_source_lacks_count_as_errors():
    write_class_directories("target", (*CLASSES, "ostrich"), image_count=10, seed=1)
    record = run_custom_pair(target_test="target")
    frame = uda_bench.predict(record.run_dir, "target")
    is_correct = [Path(row.path).parent.name == row.label for row in frame.itertuples()]
    assert (record.classes, len(is_correct)) == (list(CLASSES), 40)
    assert frame.attrs["accuracy"] == record.accuracy == 100 * sum(is_correct) / 40
