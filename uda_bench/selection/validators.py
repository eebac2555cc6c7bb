"""Validators, which score a checkpoint without target labels. The highest score is selected."""

import math
import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from uda_bench.plugins.registry import register_validator

CONFIDENCE_THRESHOLD = 0.96837722
# Every validator runs at every checkpoint, so `bnm` and `ami` switch algorithms above these sizes.
MAX_EXACT_NUCLEAR_NORM_RANK = 1_000
NUCLEAR_NORM_BATCH_SIZE = 250
MAX_KMEANS_CLUSTER_COUNT = 128


@dataclass(frozen=True)
class Evidence:
    """The input of a validator. Probabilities are (images, classes), from evaluation mode."""

    step: int
    source_probabilities: NDArray[np.float32]  # Of held-out source images.
    source_labels: NDArray[np.int64]
    target_probabilities: NDArray[np.float32]  # Of a fixed sample of target training images.
    target_features: NDArray[np.float32] | None = None  # Of the same sample.


@register_validator("last")
def get_step(evidence: Evidence) -> float:
    """The training step, which selects the final checkpoint."""
    return evidence.step


@register_validator("source-val")
def compute_source_accuracy(evidence: Evidence) -> float:
    """Accuracy on held-out source images."""
    return float(np.mean(evidence.source_probabilities.argmax(1) == evidence.source_labels))


@register_validator("confidence")
def compute_confident_fraction(evidence: Evidence) -> float:
    """The fraction of target images whose top probability exceeds 0.968 (French et al., 2018)."""
    return float(np.mean(evidence.target_probabilities.max(1) > CONFIDENCE_THRESHOLD))


@register_validator("entropy")
def compute_negative_entropy(evidence: Evidence) -> float:
    """Negative mean entropy of the target predictions. A collapsed model also scores well."""
    return -float(_compute_entropy(evidence.target_probabilities).mean())


@register_validator("im")
def compute_mutual_information(evidence: Evidence) -> float:
    """Information maximization: confident target predictions with a uniform class marginal."""
    class_marginal = evidence.target_probabilities.mean(0, dtype=np.float64)
    return float(_compute_entropy(class_marginal)) + compute_negative_entropy(evidence)


@register_validator("bnm")
def nuclear_norm(evidence: Evidence) -> float:
    """The nuclear norm of the target predictions, per image (Cui et al., 2020)."""
    probabilities = evidence.target_probabilities
    image_count = len(probabilities)
    if min(probabilities.shape) <= MAX_EXACT_NUCLEAR_NORM_RANK:
        return _sum_singular_values(probabilities) / image_count
    # The sum over batches is an upper bound, and is exact when they span orthogonal subspaces.
    # Sorting by predicted class makes them nearly orthogonal.
    order = probabilities.argmax(1).argsort(kind="stable")
    batches = np.array_split(order, math.ceil(image_count / NUCLEAR_NORM_BATCH_SIZE))
    return sum(_sum_singular_values(probabilities[indices]) for indices in batches) / image_count


@register_validator("ami")
def compute_cluster_agreement(evidence: Evidence) -> float:
    """Adjusted mutual information of the target's predicted classes and feature clusters."""
    from sklearn.metrics import adjusted_mutual_info_score

    features = evidence.target_features
    image_count, class_count = evidence.target_probabilities.shape
    if features is None or image_count <= class_count or not np.isfinite(features).all():
        return np.nan
    predictions = evidence.target_probabilities.argmax(1)
    if (predictions == predictions[0]).all():  # Constant features would otherwise score 1.
        return 0.0
    # scikit-learn warns of fewer distinct points than clusters, and of many distinct labels.
    with warnings.catch_warnings(action="ignore"):
        clusters = _cluster_features(features, class_count)
        return float(adjusted_mutual_info_score(predictions, clusters))


def _cluster_features(features: NDArray[np.float32], cluster_count: int) -> NDArray[np.integer]:
    """Return a cluster index for each L2-normalized feature vector."""
    from scipy.cluster.hierarchy import fcluster, ward
    from scipy.spatial.distance import squareform
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import normalize

    features = normalize(features)
    if cluster_count <= MAX_KMEANS_CLUSTER_COUNT:
        return KMeans(cluster_count, n_init=3, random_state=0).fit_predict(features)
    # Ward linkage has the objective of k-means, at a cost that is independent of `cluster_count`.
    similarities = squareform(features @ features.T, checks=False)
    return fcluster(ward(np.sqrt((2 - 2 * similarities).clip(0))), cluster_count, "maxclust")


def _sum_singular_values(matrix: NDArray[np.floating]) -> float:
    """Use the eigenvalues of the smaller Gram matrix, which is several times faster than an SVD."""
    matrix = (matrix if len(matrix) <= matrix.shape[1] else matrix.T).astype(np.float64)
    return float(np.sqrt(np.linalg.eigvalsh(matrix @ matrix.T).clip(0)).sum())


def _compute_entropy(probabilities: NDArray[np.floating]) -> NDArray[np.float64]:
    log_probabilities = np.log(np.maximum(probabilities, 1e-30))
    return -(probabilities * log_probabilities).sum(-1, dtype=np.float64)
