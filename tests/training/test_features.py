"""Training on a frozen encoder's cached features."""

from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import uda_bench
from tests.support.exports import assert_exports_agree
from tests.support.images import write_class_directories
from tests.support.pretrained import create_pretrained_weights
from uda_bench import UserError
from uda_bench.data.feature_cache import BATCH_SIZE, load_features
from uda_bench.plugins.registry import METHODS
from uda_bench.runs.predictions import load_predictions
from uda_bench.training.features import gather_view

PIXEL_METHODS = {"drcn", "g2a", "sbada-gan"}


@pytest.fixture
def run_on_features(run):
    write_class_directories("source", size=(70, 90), suffix="jpg")
    write_class_directories("target", size=(100, 80), seed=1)
    defaults = {"source": "source", "target": "target", "protocol": "features", "cache": "cache"}
    defaults |= {"encoder": "test_vit", "weights": create_pretrained_weights("test_vit")[1]}
    return lambda method="se", **keywords: run(
        method, None, **defaults | {"image_size": 64} | keywords
    )


def list_feature_files():
    return {path: path.stat().st_mtime_ns for path in Path("cache").rglob("features.npy")}


def change_encoder_weights():
    weights = load_file("test_vit.safetensors")
    save_file(weights | {"norm.bias": weights["norm.bias"] + 1}, "test_vit.safetensors")


def test_every_method_trains_or_declares_that_it_needs_pixels(run_on_features):
    for method in sorted(set(METHODS.all()) - PIXEL_METHODS):
        record = run_on_features(method)
        assert record.status == "finished", (method, record.error)
    for method in PIXEL_METHODS:
        with pytest.raises(UserError, match=f"{method} needs pixels"):
            run_on_features(method)


def test_only_the_views_in_use_are_encoded_and_each_only_once(run_on_features):
    run_on_features("source-only")
    clean_files = list_feature_files()
    assert len(clean_files) == 2
    run_on_features("self-training-lda", seed=1)
    run_on_features("source-only", source="target", target="source")
    assert list_feature_files() == clean_files
    run_on_features("se")
    all_files = list_feature_files()
    assert len(all_files) == 3
    run_on_features("dwt-mec", seed=1)
    assert list_feature_files() == all_files


@pytest.mark.parametrize(
    ("change", "keywords", "new_file_count"),
    [
        (change_encoder_weights, {}, 3),
        (lambda: write_class_directories("target", size=(100, 80), seed=2), {}, 2),
        (lambda: None, {"image_size": 48}, 3),
        (lambda: None, {"cached_views": 2}, 1),
        (lambda: None, {"augment": "minimal"}, 2),
    ],
    ids=["weights", "images", "image_size", "cached_views", "augment"],
)
def test_a_change_encodes_what_it_affects(run_on_features, change, keywords, new_file_count):
    run_on_features()
    original_files = list_feature_files()
    change()
    assert run_on_features(**keywords).status == "finished"
    assert len(list_feature_files().items() - original_files.items()) == new_file_count


@pytest.mark.parametrize("method", ["se", "self-training-lda"])
def test_the_live_encoder_predicts_as_the_cached_features_do(run_on_features, method):
    record = run_on_features(method, steps=30, target_test="target")
    live = uda_bench.predict(record.run_dir, "target")
    [cached] = load_predictions(Path(record.run_dir), 30, "sample_probabilities")
    assert sorted(live.confidence) == pytest.approx(sorted(cached.max(1)), abs=1e-3)
    assert live.attrs["accuracy"] == pytest.approx(record.accuracy)
    assert uda_bench.evaluate(record.run_dir, cache="cache") == record.accuracy


def test_an_export_includes_the_encoder(run_on_features):
    assert_exports_agree(run_on_features("self-training-lda", steps=30), size=(150, 110))


def test_prediction_refuses_other_encoder_weights(run_on_features):
    record = run_on_features()
    change_encoder_weights()
    with pytest.raises(UserError, match="not those that the run used"):
        uda_bench.predict(record.run_dir, "target")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"test_views": 4}, "requires test_views=1"),
        ({"backbone": "timm:test_resnet"}, "a backbone for vectors"),
        ({"encoder": "test_vat"}, "timm has no model"),
    ],
)
def test_invalid_settings_are_refused_before_training(run_on_features, keywords, message):
    with pytest.raises(UserError, match=message):
        run_on_features(**keywords)
    assert not Path("results").exists()


@pytest.mark.parametrize("missing_byte_count", [0, 5])
def test_an_interrupted_encoding_resumes(missing_byte_count):
    images = np.arange(5 * BATCH_SIZE + 3, dtype=np.uint8).reshape(-1, 1, 1, 1)
    first_rows = []

    def encode_rows(rows):
        first_rows.append(rows.start)
        if first_rows == [index * BATCH_SIZE for index in range(5)]:
            raise KeyboardInterrupt
        return images[rows].astype(np.float32)

    with pytest.raises(KeyboardInterrupt):
        load_features(Path("cache"), images, "key", encode_rows, "images")
    [path] = Path("cache").rglob(".features.npy")
    path.write_bytes(path.read_bytes()[: path.stat().st_size - missing_byte_count])
    features = load_features(Path("cache"), images, "key", encode_rows, "images")
    assert features.tolist() == images.tolist()
    assert first_rows[5:] == [index * BATCH_SIZE for index in (0, 3, 4, 5)]


def test_consecutive_views_of_an_image_are_different_versions():
    versions = [torch.arange(6) + 10 * index for index in range(3)]
    indices = torch.tensor([4, 0, 5, 1])
    first, second = (gather_view(versions, indices, offset) for offset in (7, 8))
    assert torch.equal(first % 10, indices)
    assert torch.equal(second % 10, indices)
    assert (first != second).all()
