"""From the user's directories or arrays to a pair and a run."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import uda_bench
from tests.support.exports import assert_exports_agree
from tests.support.images import (
    CLASSES,
    create_image,
    load_digit_images,
    read_csv_rows,
    run_custom_pair,
    write_class_directories,
    write_image,
    write_labeled_images,
    write_source_and_target,
)
from uda_bench import UserError
from uda_bench.data.custom_pair import CustomPairBuilder
from uda_bench.data.custom_paths import CustomDataPaths
from uda_bench.inference.predictor import load_run_pair


@pytest.fixture(autouse=True)
def image_directories(isolated):
    write_source_and_target()


def copy_without_labels(directory, name="flat"):
    Path(name).mkdir()
    for path in Path(directory).rglob("*.png"):
        shutil.copy(path, name)
    return name


def get_held_out_names(record):
    return {
        Path(row["path"]).name for row in read_csv_rows(Path(record.run_dir, "test-images.csv"))
    }


def test_a_fifth_of_a_labeled_target_is_held_out_and_predict_repeats_the_accuracy(cli):
    record = run_custom_pair(steps=12)
    assert (record.pair, record.classes) == ("source-to-target", list(CLASSES))
    assert (record.settings.backbone, record.image_shape) == ("compact", (3, 20, 20))
    assert (len(get_held_out_names(record)), record.target.train_images) == (6, 24)
    assert not record.mirror_safe
    assert "6 of the target's 30 images are held out" in uda_bench.table()
    assert uda_bench.evaluate(record.run_dir) == record.accuracy

    shutil.rmtree("source")
    test = Path(record.run_dir, "test-images.csv")
    status, _, errors = cli("predict -o out.csv", record.run_dir, test)
    is_correct = [
        a["label"] == b["label"]
        for a, b in zip(read_csv_rows("out.csv"), read_csv_rows(test), strict=True)
    ]
    assert (status, 100 * sum(is_correct) / 6) == (0, record.accuracy)
    assert f"{record.accuracy:.2f}%" in errors


def test_moving_images_between_class_directories_changes_neither_weights_nor_test_split():
    before = run_custom_pair()
    Path("target/cat").rename("target/swap")
    Path("target/eel").rename("target/cat")
    Path("target/swap").rename("target/eel")
    Path("target/dog/1-0.png").rename("target/cat/1-0.png")
    after = run_custom_pair()
    assert after.target.fingerprint != before.target.fingerprint
    assert (after.weights_sha256, get_held_out_names(after)) == (
        before.weights_sha256,
        get_held_out_names(before),
    )


def test_a_list_gives_the_run_of_its_directory():
    paths = sorted(Path("source").rglob("*.png"), reverse=True)
    numbers = {"cat": 2, "dog": 0, "eel": 1}
    Path("list.txt").write_text("".join(f"{p} {numbers[p.parent.name]}\n" for p in paths))
    assert run_custom_pair(source="list.txt").weights_sha256 == run_custom_pair().weights_sha256


def test_test_images_are_never_trained_on_unless_they_are_the_entire_target(capsys):
    shutil.copytree("target/cat", "test/cat")
    shutil.copy("target/cat/0-0.png", "source/cat/copy.png")
    record = run_custom_pair(target_test="test")
    assert (record.source.train_images, record.target.train_images) == (18, 20)
    assert "Not training on the 10 test images" in capsys.readouterr().err
    transductive = run_custom_pair(target_test="target")
    assert (transductive.target.train_images, transductive.notes) == (
        30,
        ["Scored on the same images that it adapts to."],
    )
    with pytest.raises(UserError, match="needs labels"):
        run_custom_pair(target_test=copy_without_labels("test"))


def test_an_unlabeled_target_shows_class_fractions_and_gets_a_row_for_each_image(cli):
    command = f"run --method se --source source --target {copy_without_labels('target')} --steps 4"
    status, output, _ = cli(command)
    assert (status, "accuracy unavailable" in output, "cat: " in output) == (0, True, True)
    record = json.loads(cli(f"{command} --json")[1])
    assert record["accuracy"] is None
    rows = list(csv.DictReader(io.StringIO(cli("predict", record["run_dir"], "flat")[1])))
    assert [row["path"] for row in rows] == sorted(map(str, Path("flat").iterdir()))
    assert list(rows[0]) == ["path", "label", "confidence"]
    assert all(row["label"] in CLASSES and 1 / 3 <= float(row["confidence"]) <= 1 for row in rows)


def test_compare_ranks_methods_without_labels_and_names_the_run(cli):
    copy_without_labels("target")
    command = "compare --methods source-only,dwt --source source --target flat"
    status, output, _ = cli(f"{command} --steps 4 --seeds 2")
    runs = [
        uda_bench.Record.from_directory(Path(directory))
        for directory in uda_bench.load_results().run_dir
    ]
    score = {run.run_dir: run.checkpoints[-1].scores["im"] for run in runs}
    total = {
        m: sum(score[r.run_dir] for r in runs if r.method == m) for m in ("source-only", "dwt")
    }
    method = max(total, key=total.get)
    best = max((run.run_dir for run in runs if run.method == method), key=score.get)
    assert (status, "unavailable" in output, "ranked by im" in output) == (0, True, True)
    assert f"1. {method}" in output
    assert f"The run to use: {best}" in output
    assert "oracle needs target labels" in cli(f"{command} --select oracle")[2]


def test_sizes_follow_the_images_and_grayscale_is_kept():
    for path in [*Path("source").rglob("*.png"), *Path("target").rglob("*.png")]:
        with Image.open(path) as image:
            write_image(
                path, image.convert("L").resize((30, 12) if "-0" not in path.name else (7, 99))
            )
    record = run_custom_pair()
    assert record.image_shape == (1, 12, 30)
    assert run_custom_pair(image_size=16, mirror=True).image_shape == (1, 16, 16)
    assert len(uda_bench.predict(record.run_dir, write_image("color.jpg", create_image(0, 0)))) == 1


def test_arrays_of_any_layout_give_the_same_run():
    labels = np.arange(18) % 3
    images = np.array([create_image(label, seed) for seed, label in enumerate(labels)])
    first = run_custom_pair(source=(images, labels), target=images[::-1] // 2)
    planes = torch.tensor(images).permute(0, 3, 1, 2) / 255
    second = run_custom_pair(
        source=(planes, torch.tensor(labels)), target=list(images // 2), results="second"
    )
    assert (first.weights_sha256, first.accuracy) == (second.weights_sha256, None)
    frame = uda_bench.predict(first.run_dir, (images, labels))
    assert frame.attrs["accuracy"] == pytest.approx(
        100 * np.mean(frame.label.astype(int) == labels)
    )
    for image in (images[0], Image.fromarray(images[0])):
        assert list(uda_bench.predict(first.run_dir, image).label) == [frame.label[0]]
    with pytest.raises(UserError, match="labels of shape"):
        run_custom_pair(source=(images, labels[1:]))


def test_a_non_square_run_exports_models_that_agree_with_predict():
    record = run_custom_pair("dwt-mec-mt", steps=40, image_size="24x12")
    assert record.image_shape == (3, 12, 24)
    assert_exports_agree(record)


def load_pair(source="source", target="target", target_test=None):
    paths = CustomDataPaths(source=source, target=target, target_test=target_test)
    return CustomPairBuilder(paths, Path("cache")).load(None)


def get_pixels(split):
    return split.images[split.rows]


def test_fingerprints_and_the_held_out_split_are_those_of_stored_runs():
    write_class_directories("ppm-source", suffix="ppm")
    write_class_directories("ppm-target", seed=1, suffix="ppm")
    pair = load_pair("ppm-source", "ppm-target")
    assert (pair.source.fingerprint, pair.target.fingerprint) == (
        "d743bd56c94cefe1",
        "6e51b48df15cbd95",
    )


def test_pooled_files_and_arrays_equal_their_union():
    write_class_directories("second", seed=2)
    labels = np.arange(6) % 3
    images = np.array([create_image(label, 900 + seed) for seed, label in enumerate(labels)])
    np.savez("third.npz", x=images / 255, y=np.array(CLASSES)[labels])
    names = "source", "second", "third.npz"
    pooled, parts = load_pair(names).source, [load_pair(name).source.train for name in names]

    def collect_examples(splits):
        return sorted(
            (pixels.tobytes(), label)
            for split in splits
            for pixels, label in zip(get_pixels(split), split.labels, strict=True)
        )

    assert len(pooled.train) == 42
    assert collect_examples([pooled.train]) == collect_examples(parts)
    assert load_pair(names[::-1]).source.fingerprint == pooled.fingerprint


def test_test_images_do_not_affect_the_intensity_window():
    images, labels = load_digit_images()
    for name, rows, gain in (("a", np.s_[:30], 1), ("b", np.s_[30:60], 2), ("c", np.s_[60:90], 3)):
        write_labeled_images(name, images[rows].astype(np.uint16) * gain + 700, labels[rows])
    without_test, with_test = load_pair("a", "b"), load_pair("a", "b", "c")
    assert with_test.target.intensity_window == without_test.target.intensity_window
    low, high = with_test.target.intensity_window
    assert (low, high) == (700, pytest.approx(700 + 2 * 255, abs=30))
    expected = np.clip((images[60:90] * 3.0) * 255 / (high - low), 0, 255).mean()
    assert get_pixels(with_test.target.test).mean() == pytest.approx(expected, abs=0.5)


def test_a_stored_run_without_a_window_gets_its_original_pair():
    images, labels = load_digit_images()
    write_labeled_images("raw", images[:40].astype(np.uint16) * 16, labels[:40])
    record = run_custom_pair(source="raw", target="raw")
    assert load_run_pair(record, uda_bench.DataStore()).target.train.images.max() == 255
    record.target.intensity_window = None
    pair = load_run_pair(record, uda_bench.DataStore())
    assert pair.target.train.images.max() == 16
    assert pair.target.fingerprint != record.target.fingerprint


@pytest.mark.parametrize(("suffix", "keywords"), [(".bmp", {}), (".jpg", {"quality": 70})])
def test_reencoded_test_images_are_not_trained_on(suffix, keywords, capsys):
    images, labels = load_digit_images(24)
    write_labeled_images("digits", images[:60], labels[:60])
    write_labeled_images("overlap", images[50:100], labels[50:100])
    write_labeled_images("test", images[40:55], labels[40:55], suffix, **keywords)
    pair = load_pair("digits", "overlap", "test")
    assert (len(pair.source.train), len(pair.target.train)) == (45, 45)
    assert "Not training on the 15 test images that are in digits" in capsys.readouterr().err


def test_reencoded_copies_stay_on_one_side_of_the_held_out_split():
    images, labels = load_digit_images()
    write_labeled_images("digits", images[100:130], labels[100:130])
    for quality in (90, 93, 96):
        write_labeled_images("copies", images[:40], labels[:40], f"-{quality}.jpg", quality=quality)
    target = load_pair("digits", "copies").target
    train, test = (
        {Path(split.paths[row]).name[:4] for row in split.rows}
        for split in (target.train, target.test)
    )
    assert (len(train), len(test), len(target.test)) == (32, 8, 24)


def test_the_test_image_list_survives_a_move_of_the_project(monkeypatch):
    project = Path("project").absolute()
    project.mkdir()
    shutil.move("source", project), shutil.move("target", project)
    monkeypatch.chdir(project)
    record = run_custom_pair()
    relative_directory = Path(record.run_dir).absolute().relative_to(project)
    monkeypatch.chdir(project.parent)
    run_directory = project.rename("moved") / relative_directory
    frame = uda_bench.predict(run_directory, run_directory / "test-images.csv")
    assert frame.attrs["accuracy"] == record.accuracy
    assert all(
        row["path"].startswith("../") for row in read_csv_rows(run_directory / "test-images.csv")
    )
