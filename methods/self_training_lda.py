"""This project's method for the features of a strong encoder."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, linear, normalize, one_hot

from uda_bench import Batch, Domain, Method, Output, Setup, option, register_method
from uda_bench.nn import evaluating

# The number of rows of the similarity matrix that are in memory at a time.
_CHUNK_SIZE = 1024


@register_method("self-training-lda", version=1)
class SelfTrainingLda(Method):
    """Self-train a linear discriminant on both domains, with labels smoothed over neighbors.

    The network trains on the source and gives the target its first soft labels. Each round fits
    class means and one covariance to the centered domains, and labels the target anew. The
    discriminant reads an encoder's cached features, or else the network's. It does not force the
    target's classes to be even, and it predicts each image alone.
    """

    replayable = True
    uses_target = "statistics"

    @dataclass(frozen=True)
    class Options:
        rounds: int = option(6, "Number of self-training rounds.", search=[3, 6, 12], minimum=1)
        shrinkage: float = option(
            0.7,
            "Weight of the scaled identity in the covariance.",
            search=(0.05, 0.9),
            minimum=0.001,
            maximum=1,
        )
        target_weight: float = option(
            2.0, "Total weight of the target, relative to the source.", search=(0.3, 3), minimum=0
        )
        neighbors: int = option(
            10,
            "Number of nearest neighbors, of which the mutual count.",
            search=[0, 5, 10],
            minimum=0,
        )
        max_images: int = option(
            20_000,
            "Maximum number of target images in the fit, whose time is quadratic in it.",
            search=[5000, 20_000],
            minimum=1,
        )

    centers: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.has_vector_input = setup.image_shape[1:] == (1, 1)
        width = setup.image_shape[0] if self.has_vector_input else self.network.width
        self.register_buffer("centers", torch.zeros(len(Domain), width))
        self.register_buffer("weight", torch.zeros(setup.classes, width))
        self.register_buffer("bias", torch.zeros(setup.classes))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        source = self.network(batch.source(), Domain.SOURCE)
        return {"classification": cross_entropy(source.logits, batch.labels)}

    def predict(self, images: Tensor, domain: Domain) -> Output:
        vectors = self._encode_images(images).features
        logits = linear(normalize(vectors - self.centers[domain]), self.weight, self.bias)
        return Output(vectors, logits)

    def before_scoring(self) -> None:
        source, source_weights = self._load_source()
        target, logits = self._load_target()
        self.centers.copy_(torch.stack([source.mean(0), target.mean(0)]))
        source = normalize(source - self.centers[Domain.SOURCE])
        target = normalize(target - self.centers[Domain.TARGET])
        vectors = torch.cat([source, target])
        neighbors, is_mutual = find_mutual_neighbors(target, self.options.neighbors)
        for _ in range(self.options.rounds):
            labels = logits.softmax(1)
            labels = labels + sum(
                labels[indices] * mask[:, None]
                for indices, mask in zip(neighbors.T, is_mutual.T, strict=True)
            )
            target_weights = normalize(labels, p=1) * self.options.target_weight / len(target)
            weights = torch.cat([source_weights, target_weights])
            weight, bias = fit_discriminant(vectors, weights, self.options.shrinkage)
            logits = linear(target, weight, bias)
        self.weight.copy_(weight)
        self.bias.copy_(bias)

    def _encode_images(self, images: Tensor) -> Output:
        """Return the discriminant's input vectors and the network's logits."""
        features, logits = self.network(images, Domain.SOURCE)
        return Output((images.flatten(1) if self.has_vector_input else features).float(), logits)

    def _load_source(self) -> tuple[Tensor, Tensor]:
        """Return the vectors, and one-hot weights that give each class the same total."""
        with evaluating(self):
            batches = [
                (self._encode_images(images).features, labels)
                for images, labels in self.setup.source_batches()
            ]
        vectors, labels = map(torch.cat, zip(*batches, strict=True))
        weights = normalize(one_hot(labels, self.setup.classes).float(), p=1, dim=0)
        return vectors, weights / weights.sum()

    def _load_target(self) -> Output:
        outputs, limit = [], self.options.max_images
        with evaluating(self):
            for indices, images in self.setup.target_batches():
                outputs.append(self._encode_images(images))
                if indices[-1] + 1 >= limit:
                    break
        return Output(*(torch.cat(column)[:limit] for column in zip(*outputs, strict=True)))


def find_mutual_neighbors(vectors: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the indices of each unit vector's `count` nearest others, and which are mutual."""
    indices = torch.arange(len(vectors), device=vectors.device)
    neighbors = torch.cat([
        (vectors[rows] @ vectors.T)
        .scatter_(1, rows[:, None], -torch.inf)
        .topk(min(count, len(vectors) - 1))
        .indices
        for rows in indices.split(_CHUNK_SIZE)
    ])  # fmt: skip
    return neighbors, (neighbors[neighbors] == indices[:, None, None]).any(2)


def fit_discriminant(vectors: Tensor, weights: Tensor, shrinkage: float) -> tuple[Tensor, Tensor]:
    """Return the weight and bias of the log-likelihoods of Gaussians with one shared covariance.

    `weights` has a row per vector and a column per class.
    """
    class_weights = weights.sum(0)
    means = normalize(weights, p=1, dim=0).T @ vectors
    scatter = (vectors.T * weights.sum(1)) @ vectors - (means.T * class_weights) @ means
    covariance = scatter / class_weights.sum()
    # The floor keeps the covariance invertible when the vectors of each class are equal.
    mean_variance = covariance.diagonal().mean().clamp(min=1e-6)
    covariance = (1 - shrinkage) * covariance
    covariance.diagonal().add_(shrinkage * mean_variance)
    weight = torch.linalg.solve(covariance, means.T).T
    return weight, -(weight * means).sum(1) / 2
