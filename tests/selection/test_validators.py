"""Validators against independent calculations, and their cost with many classes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, special, stats
from sklearn.metrics import adjusted_mutual_info_score

from uda_bench import Evidence
from uda_bench.plugins.registry import VALIDATORS
from uda_bench.selection import validators


def compute_score(rule, probabilities, features=None):
    return VALIDATORS[rule].factory(Evidence(1, probabilities, [0], probabilities, features))


@given(st.integers(1, 60), st.integers(2, 9), st.sampled_from([0.01, 1]), st.integers(0, 99))
def test_entropy_im_and_bnm_match_scipy(image_count, class_count, concentration, seed):
    generator = np.random.default_rng(seed)
    probabilities = generator.dirichlet([concentration] * class_count, image_count).astype(
        np.float32
    )
    entropy = stats.entropy(probabilities, axis=1).mean()
    information = stats.entropy(probabilities.mean(0)) - entropy
    assert compute_score("entropy", probabilities) == pytest.approx(-entropy, abs=1e-5)
    assert compute_score("im", probabilities) == pytest.approx(information, abs=1e-5)
    nuclear_norm = linalg.svdvals(probabilities).sum()
    assert compute_score("bnm", probabilities) == pytest.approx(
        nuclear_norm / image_count, abs=1e-5
    )


@given(st.integers(0, 99))
def test_ami_compares_predictions_with_feature_clusters(seed):
    generator = np.random.default_rng(seed)
    clusters = np.arange(80) % 4
    predicted = np.where(generator.random(80) < 0.7, clusters, generator.integers(4, size=80))
    features = np.eye(4)[clusters] * generator.uniform(1, 9, (80, 1)) + generator.normal(
        0, 0.01, (80, 4)
    )
    expected = adjusted_mutual_info_score(clusters, predicted)
    assert compute_score("ami", np.eye(4)[predicted], features) == pytest.approx(expected)
    assert compute_score("ami", np.eye(4)[0 * clusters], 0 * features) == 0


@pytest.mark.parametrize("shape", [(1_200, 345), (40, 10_000)])
def test_bnm_is_exact_if_either_dimension_is_small(shape):
    image_count, class_count = shape
    probabilities = np.random.default_rng(0).dirichlet([0.1] * class_count, image_count)
    expected = linalg.svdvals(probabilities).sum() / image_count
    assert compute_score("bnm", probabilities) == pytest.approx(expected, rel=1e-7)


def test_batched_bnm_is_a_close_upper_bound_that_keeps_the_order(monkeypatch):
    generator, one_hot = np.random.default_rng(0), np.eye(200)
    noise, labels = generator.normal(size=(600, 200)), generator.integers(200, size=600)
    # From collapsed onto one class to confident and diverse.
    logits = [noise + 12 * one_hot[0], *(noise + scale * one_hot[labels] for scale in (4, 6, 12))]
    candidates = special.softmax(logits, axis=2)
    exact = np.array([compute_score("bnm", probabilities) for probabilities in candidates])
    monkeypatch.setattr(validators, "MAX_EXACT_NUCLEAR_NORM_RANK", 199)
    batched = np.array([compute_score("bnm", probabilities) for probabilities in candidates])
    assert (batched > exact).all()
    assert batched.argsort().tolist() == exact.argsort().tolist()
    assert batched[-1] == pytest.approx(exact[-1], rel=0.01)


def test_bnm_decomposes_only_small_matrices_at_the_class_limit(monkeypatch):
    sizes, eigvalsh = [], np.linalg.eigvalsh

    def record_size(matrix):
        sizes.append(len(matrix))
        return eigvalsh(matrix)

    monkeypatch.setattr(np.linalg, "eigvalsh", record_size)
    assert compute_score("bnm", np.eye(1_100, 10_000, dtype=np.float32)) == pytest.approx(1)
    assert max(sizes) <= validators.NUCLEAR_NORM_BATCH_SIZE


def test_ami_recovers_hundreds_of_clusters_without_kmeans(monkeypatch):
    monkeypatch.delattr("sklearn.cluster.KMeans.fit")
    generator, clusters = np.random.default_rng(0), np.arange(1_200) % 300
    features = generator.normal(size=(300, 32))[clusters] + generator.normal(0, 0.05, (1_200, 32))
    features *= generator.uniform(1, 9, (1_200, 1))
    predictions = np.where(generator.random(1_200) < 0.7, clusters, generator.permutation(clusters))
    probabilities = np.eye(300)[predictions]
    expected = adjusted_mutual_info_score(clusters, predictions)
    assert compute_score("ami", probabilities, features) == pytest.approx(expected)
    assert abs(compute_score("ami", probabilities, 0 * features)) < 0.01
