"""Saito, Ushiku and Harada, "Asymmetric tri-training for unsupervised domain adaptation", 2017."""

import math
from copy import deepcopy
from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from uda_bench import (
    Batch,
    Domain,
    Method,
    Setup,
    option,
    register_method,
    share_option,
    weight_option,
)
from uda_bench.nn import pseudo_label_loss


@register_method("att", version=1)
class AsymmetricTriTraining(Method):
    """Train a target head on the pseudo-labels on which two labeling heads agree (Saito et al.,
    2017).

    All heads have the backbone's architecture. A snapshot from the start of the round labels each
    batch, and the candidate set is a fraction of that batch that grows with each round.
    """

    @dataclass(frozen=True)
    class Options:
        rounds: int = option(
            30,
            "Number of rounds, of which the first uses no pseudo-labels.",
            search=(5, 60),
            minimum=2,
        )
        threshold: float = share_option(
            0.9, "Confidence that at least one labeling head must exceed.", (0.7, 0.99)
        )
        weight: float = weight_option(
            0.5, "Weight of the similarity penalty on the two labeling heads' weight matrices."
        )

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.heads = nn.ModuleList(setup.build_network(self.normalisation()).head for _ in range(2))
        self.old_network = deepcopy(self.network).requires_grad_(False).eval()
        self.old_heads = deepcopy(self.heads).requires_grad_(False).eval()

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        source = self.network(batch.source(), Domain.SOURCE)
        source_loss = self.compute_labeler_loss(source.features, batch.labels)
        first_weight, second_weight = (next(head.parameters()) for head in self.heads)
        weight_similarity = (first_weight @ second_weight.T).abs().sum(0).mean()
        losses = {
            "labellers": source_loss,
            "similarity": self.options.weight * weight_similarity,
        }
        # Also in round 0, where it only updates the target's running statistics.
        target = self.network(batch.target(), Domain.TARGET)
        if (round_index := batch.round(self.options.rounds)) == 0:
            return losses | {"classification": cross_entropy(source.logits, batch.labels)}

        if batch.begins_round(self.options.rounds):
            self.old_network.load_state_dict(self.network.state_dict())
            self.old_heads.load_state_dict(self.heads.state_dict())
        labels, confidence_mask = self.compute_pseudo_labels(batch.target(weak=True))
        # The paper adds 1/20 of the target in each of 30 rounds.
        candidate_fraction = 1.5 * round_index / self.options.rounds
        confidence_mask[math.ceil(len(confidence_mask) * candidate_fraction) :] = False
        mask_normalizer = len(confidence_mask) / confidence_mask.sum().clamp(min=1)
        labeler_loss = self.compute_labeler_loss(target.features, labels, confidence_mask)
        target_loss = mask_normalizer * pseudo_label_loss(target.logits, labels, confidence_mask)
        return losses | {"labellers on target": labeler_loss, "target": target_loss}

    def compute_labeler_loss(
        self, features: Tensor, labels: Tensor, mask: Tensor | bool = True
    ) -> Tensor:
        first, second = (pseudo_label_loss(head(features), labels, mask) for head in self.heads)
        return first + second

    def compute_pseudo_labels(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the snapshot's labels, and a mask where its heads agree and one is confident."""
        features = self.old_network(images, Domain.TARGET).features
        first, second = (head(features).softmax(1).max(1) for head in self.old_heads)
        is_confident = first.values.maximum(second.values) > self.options.threshold
        return first.indices, is_confident & (first.indices == second.indices)
