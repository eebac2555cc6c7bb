"""Liang, Hu and Feng, "Do we really need to access the source data?", ICML 2020."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from uda_bench import (
    Batch,
    Domain,
    Method,
    Normalisation,
    Output,
    Setup,
    Stage,
    Update,
    option,
    register_method,
    share_option,
    weight_option,
)
from uda_bench.nn import DomainBatchNorm, entropy, evaluating


@register_method("shot", version=1)
class Shot(Method):
    """Train on the source, then freeze the classifier and adapt the encoder to the target by
    information maximization and clustered pseudo-labels (Liang et al., 2020).

    The bottleneck is the backbone's hidden layer, if it has one. The encoder has one set of running
    statistics, which adapts to the target with it. Pseudo-labels are updated once per round, not
    per epoch.
    """

    pseudo_labels: Tensor

    @dataclass(frozen=True)
    class Options:
        weight: float = weight_option(
            0.1, "Weight of the pseudo-label loss. A value of 0 gives SHOT-IM."
        )
        rounds: int = option(
            15,
            "Number of times that the entire target is pseudo-labeled.",
            search=(3, 30),
            minimum=1,
        )
        source_share: float = share_option(
            0.5, "Fraction of the steps spent in the source training stage.", (0.3, 0.9)
        )
        smoothing: float = share_option(0.1, "Label smoothing of the source loss.", (0, 0.2))

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.register_buffer("pseudo_labels", torch.zeros(setup.target_size, dtype=torch.long))
        for layer in [*self.network.head.modules()]:
            if isinstance(layer, nn.Linear):
                nn.utils.parametrizations.weight_norm(layer)

    def normalisation(self) -> Normalisation:
        return Normalisation(hidden=DomainBatchNorm)

    def stages(self) -> Sequence[Stage]:
        source_fraction = self.options.source_share
        source_update = Update([self.network], self.compute_source_losses)
        target_update = Update([self.network.encoder], self.compute_target_losses)
        return [
            Stage([source_update], source_fraction),
            Stage([target_update], 1 - source_fraction),
        ]

    def compute_source_losses(self, batch: Batch) -> dict[str, Tensor]:
        logits = self.network(batch.source(), Domain.SOURCE).logits
        loss = cross_entropy(logits, batch.labels, label_smoothing=self.options.smoothing)
        return {"classification": loss}

    def compute_target_losses(self, batch: Batch) -> dict[str, Tensor]:
        if self.options.weight and batch.begins_round(self.options.rounds):
            self.update_pseudo_labels()
        logits = self.network(batch.target(), Domain.SOURCE).logits
        mean_prediction = logits.log_softmax(1).logsumexp(0, keepdim=True)
        labels = self.pseudo_labels[batch.target_indices]
        return {
            "information": entropy(logits) - entropy(mean_prediction),
            "pseudo-labels": self.options.weight * cross_entropy(logits, labels),
        }

    def update_pseudo_labels(self) -> None:
        """Cluster the features of the entire target, and store each image's cluster index."""
        with evaluating(self.network):
            outputs = [
                (indices, *self.network(images, Domain.SOURCE))
                for indices, images in self.setup.target_batches()
            ]
        indices, features, logits = map(torch.cat, zip(*outputs, strict=True))
        self.pseudo_labels.index_copy_(0, indices, assign_clusters(features, logits.softmax(1)))

    def predict(self, images: Tensor, domain: Domain) -> Output:
        return self.network(images, Domain.SOURCE)


def assign_clusters(features: Tensor, memberships: Tensor) -> Tensor:
    """Return labels from two iterations of cosine k-means, initialized by soft `memberships`."""
    features = normalize(nn.functional.pad(features, (0, 1), value=1))
    for _ in range(2):
        similarity = features @ normalize(memberships.T @ features).T
        labels = similarity.masked_fill(~memberships.any(0), -math.inf).argmax(1)
        memberships = torch.zeros_like(memberships).scatter_(1, labels[:, None], 1)
    return labels
