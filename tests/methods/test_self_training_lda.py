"""The numerics of `self-training-lda`."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import kneighbors_graph
from torch.nn.functional import linear, normalize, one_hot
from uda_bench.methods.self_training_lda import find_mutual_neighbors, fit_discriminant


@given(st.integers(0, 99), st.integers(2, 40), st.integers(1, 12))
def test_mutual_neighbors_match_scikit_learn(seed, vector_count, count):
    vectors = normalize(torch.tensor(np.random.RandomState(seed).randn(vector_count, 5)))
    neighbors, is_mutual = find_mutual_neighbors(vectors, count)
    actual = torch.zeros(vector_count, vector_count).scatter(1, neighbors, is_mutual.float())
    graph = kneighbors_graph(vectors.numpy(), min(count, vector_count - 1)).toarray()
    assert np.array_equal(actual, graph * graph.T)


@given(st.integers(0, 99), st.floats(0.01, 1))
def test_the_discriminant_matches_scikit_learn(seed, shrinkage):
    vectors, labels = np.random.RandomState(seed).randn(30, 4), np.arange(30) % 3
    reference = LinearDiscriminantAnalysis("lsqr", shrinkage).fit(vectors, labels)
    inputs, weights = torch.tensor(vectors), one_hot(torch.tensor(labels)).double()
    logits = linear(inputs, *fit_discriminant(inputs, weights, shrinkage))
    np.testing.assert_allclose(logits.softmax(1), reference.predict_proba(vectors), atol=1e-9)


def test_equal_vectors_and_an_empty_class_give_a_finite_discriminant():
    weights = torch.tensor([[1.0, 0, 0], [0, 1, 0]])
    assert all(part.isfinite().all() for part in fit_discriminant(torch.eye(2), weights, 0.5))
