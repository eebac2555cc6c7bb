"""The photo benchmarks, on small generated datasets with the same layout."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sklearn.metrics import balanced_accuracy_score
from torch import nn

import uda_bench
from tests.support.images import create_image, write_class_directories, write_image
from uda_bench import DataStore, Domain, UserError
from uda_bench.data.loader import Preprocessor
from uda_bench.data.published.photos import VISDA_CLASSES
from uda_bench.plugins.registry import PAIRS


def write_visda(has_test_labels=True):
    root = Path("data/visda")
    write_class_directories(root / "train", VISDA_CLASSES, image_count=1)
    write_class_directories(
        "unpacked/validation", VISDA_CLASSES[:3], image_count=2, seed=1, suffix="jpg"
    )
    write_image("unpacked/validation/bus/more.jpg", create_image(2, 77))
    shutil.make_archive(root / "validation", "tar", "unpacked")
    names = [f"trunk0{index % 2}/{index}.jpg" for index in range(6)]
    for index, name in enumerate(names):
        write_image(root / "test" / name, create_image(0, index))
    (root / "test/image_list.txt").write_text("\n".join(names))
    if has_test_labels:
        lines = (f"{name} {11 - index // 2}\n" for index, name in enumerate(names))
        (root / "image_list.txt").write_text("".join(lines))


def test_visda_is_scored_by_class_with_16_views_on_the_images_it_adapts_to(photos):
    write_visda()
    record = photos("se", "visda-validation", protocol="french2018", steps=2)
    assert (record.settings.test_views, record.options["threshold"]) == (16, 0.9)
    assert (record.image_shape, record.target.size) == ((3, 64, 64), (80, 80))
    predictions = uda_bench.predict(record.run_dir, "unpacked/validation")
    true_labels = [Path(path).parent.name for path in predictions.path]
    with pytest.warns() if set(predictions.label) - set(true_labels) else np.errstate():
        expected = 100 * balanced_accuracy_score(true_labels, predictions.label)
    assert predictions.attrs["accuracy"] == record.accuracy == pytest.approx(expected)
    single_view_predictions = uda_bench.predict(record.run_dir, "unpacked/validation", views=1)
    assert not single_view_predictions.confidence.equals(predictions.confidence)
    for note in ("same images that it adapts to", "mean of each class", "full set has 55,388"):
        assert note in uda_bench.table()


@pytest.mark.parametrize("has_test_labels", [False, True])
def test_visda_test_labels_are_a_separate_file(has_test_labels):
    write_visda(has_test_labels)
    target = PAIRS["visda-test"].factory(DataStore()).target
    assert len(target.train) == 6
    assert (sorted(target.test.labels) if target.test else None) == (
        [9, 9, 10, 10, 11, 11] if has_test_labels else None
    )


def test_office_home_trains_under_roy2019_from_its_archive(photos):
    for seed, domain in enumerate(("Art", "Real World")):
        write_class_directories(
            f"unpacked/OfficeHomeDataset_10072016/{domain}", ("Bed", "TV"), 3, seed
        )
    shutil.make_archive("data/officehome/OfficeHomeDataset_10072016", "zip", "unpacked")
    record = photos("dwt-mec", "officehome-art-real", protocol="roy2019", steps=2)
    assert (record.status, record.classes) == ("finished", ["bed", "tv"])
    assert (record.settings.optimiser, record.options["refresh"]) == ("sgd", True)


def test_dwt_refresh_gives_the_exact_statistics_of_the_target(run):
    record = run("dwt", options={"refresh": True}, augment="none")
    weights = load_file(Path(record.run_dir, "chosen.safetensors"))
    images = Preprocessor((1, 16, 16))(torch.tensor(DataStore().load("optdigits").train.images))
    features = nn.functional.conv2d(images, weights["network.encoder.0.weight"], padding=1)
    running_mean = weights["network.encoder.1.running_mean"][Domain.TARGET]
    torch.testing.assert_close(running_mean, features.mean((0, 2, 3)), atol=1e-4, rtol=0)


def test_office_31_is_found_unpacked_and_named_when_missing():
    with pytest.raises(UserError, match=r"Put domain_adaptation_images\.tar\.gz in .*office31"):
        DataStore().load("office31/amazon")
    for seed, domain in enumerate(("amazon", "dslr")):
        write_class_directories(f"data/Office-31/{domain}/images", ("back_pack", "mug"), 2, seed)
    pair = PAIRS["office31-amazon-dslr"].factory(DataStore())
    assert (pair.classes, len(pair.target.test)) == (("back_pack", "mug"), 4)
    assert "development benchmark" in pair.notes[0]
    counts = [
        sum(name.startswith(prefix) for name in PAIRS.all())
        for prefix in ("visda", "officeh", "office31", "domainnet")
    ]
    assert counts == [2, 12, 6, 30]
