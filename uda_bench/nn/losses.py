"""Losses on unlabeled images. Each is finite for any finite logits."""

from torch import Tensor
from torch.nn.functional import cross_entropy


def entropy(logits: Tensor) -> Tensor:
    """Return the mean entropy of the predictions, in nats."""
    return _compute_entropies(logits).mean()


def certainty_weights(logits: Tensor) -> Tensor:
    """Return 1 + exp(-entropy) for each image, scaled to a mean of 1, without gradient."""
    weights = 1 + (-_compute_entropies(logits.detach())).exp()
    return weights / weights.mean()


def pseudo_label_loss(logits: Tensor, labels: Tensor, trusted: Tensor | bool) -> Tensor:
    """Return the cross-entropy masked by `trusted`, averaged over all images, masked or not."""
    return (cross_entropy(logits, labels, reduction="none") * trusted).mean()


def min_entropy_consensus(logits: Tensor, other_logits: Tensor) -> Tensor:
    """Return the mean cross-entropy of two views against their jointly most probable class."""
    joint = logits.log_softmax(1) + other_logits.log_softmax(1)
    return -0.5 * joint.max(1).values.mean()


def consistency(probabilities: Tensor, targets: Tensor, weights: Tensor | float = 1.0) -> Tensor:
    """Return the mean squared error between two predictions, with per-image `weights`."""
    return ((probabilities - targets).square().mean(1) * weights).mean()


def class_balance(probabilities: Tensor) -> Tensor:
    """Return the binary cross-entropy of the mean prediction to uniform, summed over classes."""
    mean_prediction, uniform = probabilities.mean(0), 1 / probabilities.shape[1]
    return -(
        uniform * (mean_prediction + 1e-6).log()
        + (1 - uniform) * (1 - mean_prediction + 1e-6).log()
    ).sum()


def _compute_entropies(logits: Tensor) -> Tensor:
    log_probabilities = logits.log_softmax(1)
    return -(log_probabilities.exp() * log_probabilities).sum(1)
