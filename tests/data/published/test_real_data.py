"""The readers on real files. UDA_BENCH_TEST_DATA is a data directory that contains them."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestCentroid

from uda_bench import DataStore
from uda_bench.data.formats import gtsrb
from uda_bench.data.loader import ImageLoader, Preprocessor
from uda_bench.data.pair import split_pair
from uda_bench.plugins.registry import PAIRS
from uda_bench.training.device import CPU

DATA = os.environ.get("UDA_BENCH_TEST_DATA")
pytestmark = pytest.mark.real_data


def standardize_images(images):
    rows = np.asarray(images, np.float32).reshape(len(images), -1)
    return (rows - rows.mean(1, keepdims=True)) / (rows.std(1, keepdims=True) + 1)


def test_mnist_and_usps_are_the_official_copies():
    mnist, usps = DataStore(DATA).load("mnist"), DataStore(DATA).load("usps")
    assert (mnist.caveat, usps.caveat) == (None, None)
    assert mnist.train.labels[:5].tolist() == [5, 0, 4, 1, 9]
    assert mnist.train.images.mean() / 255 == pytest.approx(0.1307, abs=1e-4)
    assert np.bincount(usps.test.labels).tolist()[:3] == [359, 264, 198]


@pytest.mark.parametrize(
    ("name", "min_accuracy"),
    [
        ("usps-mnist", 0.2),
        ("mnist-svhn", 0.13),
        ("mnist-mnistm", 0.2),
        ("cifar-stl", 0.2),
        ("synsigns-gtsrb", 0.4),
    ],
)
def test_the_domains_of_a_pair_agree_on_orientation_and_labels(name, min_accuracy):
    """Source class means of gradient magnitudes exceed chance only if both are read correctly."""
    pair = PAIRS[name].factory(DataStore(DATA))
    subsets = split_pair(pair, "test", seed=0)

    def compute_edge_features(subset):
        sample = np.random.RandomState(0).permutation(len(subset))[:3000]
        preprocessor = Preprocessor(pair.image_shape, padded=subset.dataset.padded)
        images = ImageLoader(subset, preprocessor, CPU)[torch.tensor(sample)].mean(1)
        gradients = torch.stack(torch.gradient(images, dim=(1, 2)), 1).abs()
        return standardize_images(
            torch.nn.functional.avg_pool2d(gradients, 2).numpy()
        ), subset.labels[sample]

    centroids = NearestCentroid().fit(*compute_edge_features(subsets.source_train))
    assert centroids.score(*compute_edge_features(subsets.target_train)) > min_accuracy
    assert centroids.score(*compute_edge_features(subsets.target_test)) > min_accuracy


def test_untouched_gtsrb_files_match_their_images_in_the_full_set():
    archive = Path(DATA, "gtsrb-original-sample.zip")
    if not archive.exists():
        pytest.skip("needs an excerpt of the publisher's training archive")
    sample, full = gtsrb.read_train_split(archive), DataStore(DATA).load("gtsrb")
    assert (len(full.train), len(full.test)) == (39_209, 12_630)
    assert np.bincount(sample.labels).tolist() == [2] * 43
    for image, label in zip(standardize_images(sample.images), sample.labels, strict=True):
        candidates = standardize_images(full.train.images[full.train.labels == label])
        assert cdist([image], candidates, "correlation").min() < 0.06


def test_a_short_run_learns_real_digits(run):
    assert run("dwt-mec", "usps-mnist", data=DATA, steps=150, batch_size=32).accuracy > 80
