"""Exported models give the probabilities of `predict`."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import uda_bench
from tests.support.images import (
    load_digit_images,
    run_custom_pair,
    write_labeled_images,
    write_source_and_target,
)
from uda_bench.data.images.decoding import ResizeSpec, resize_image
from uda_bench.inference.export import Classifier
from uda_bench.inference.predictor import Predictor


@pytest.fixture(autouse=True)
def image_directories(isolated):
    write_source_and_target()


@pytest.mark.parametrize("size", [(30, 70), (70, 30), (10, 40), (3, 1)])
def test_a_non_square_crop_matches_that_of_decoding(size):
    record = run_custom_pair("source-only", image_size="32x8")
    predictor = Predictor(Path(record.run_dir), uda_bench.DataStore(), torch.device("cpu"))
    predictor.resize = ResizeSpec(8, 32, cropped=True)
    classifier = Classifier(predictor)
    classifier._preprocessor = lambda pixels: pixels
    rows, columns = np.indices(size)
    image = np.uint8(np.dstack([rows, columns, rows + columns]) * 2)
    actual = classifier.preprocess_images(torch.tensor(image[None]))[0]
    expected = resize_image(Image.fromarray(image), predictor.resize)
    assert np.abs(actual.numpy() - expected).max() <= 2


def test_a_narrow_16_bit_task_has_the_8_bit_accuracy_in_run_predict_and_export():
    images, labels = load_digit_images()
    raw = np.uint16(2_000 + np.rint(images * 2.7))
    raw[np.arange(len(raw)), labels + 3, 0] = 65_535 * (np.arange(len(raw)) % 7 == 0) | 2_000
    accuracies = []
    for name, pixels in (("uint8", images), ("uint16", raw)):
        record = run_custom_pair(
            "source-only",
            source=write_labeled_images(f"{name}/source", pixels[:400], labels[:400]),
            target=write_labeled_images(f"{name}/target", pixels[400:420], labels[400:420], ".tif"),
            target_test=write_labeled_images(f"{name}/test", pixels[500:700], labels[500:700]),
            steps=60,
            batch_size=32,
        )
        accuracies.append(record.accuracy)
    assert accuracies[0] > 80
    assert accuracies[1] == pytest.approx(accuracies[0], abs=5)
    assert record.target.intensity_window == pytest.approx((2_000, 2_689), abs=30)
    assert uda_bench.evaluate(record.run_dir) == record.accuracy
    assert uda_bench.predict(record.run_dir, "uint16/test").attrs["accuracy"] == record.accuracy

    test_images = raw[500:700, ..., None].repeat(3, 3).astype(np.float32)
    expected = uda_bench.predict(record.run_dir, test_images).label.astype(int)
    uda_bench.export(record.run_dir, "model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    window = json.loads(session.get_modelmeta().custom_metadata_map["intensity_window"])
    assert tuple(window) == record.target.intensity_window
    assert 100 * np.mean(expected == labels[500:700]) == pytest.approx(record.accuracy)
    assert list(session.run(None, {"images": test_images})[0].argmax(1)) == list(expected)
    uda_bench.export(record.run_dir, "model.pt2")
    model = torch.export.load("model.pt2").module()
    assert model(torch.from_numpy(test_images)).argmax(1).tolist() == list(expected)
