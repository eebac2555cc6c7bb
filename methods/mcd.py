"""Saito et al., "Maximum classifier discrepancy for unsupervised domain adaptation", CVPR 2018."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from uda_bench import (
    Batch,
    Domain,
    Method,
    Output,
    Setup,
    Stage,
    Update,
    option,
    register_method,
    weight_option,
)


@register_method("mcd", version=1)
class MaximumClassifierDiscrepancy(Method):
    """Train two heads to maximize their discrepancy on the target, and the encoder to minimize it
    (Saito et al., 2018).

    Both heads have the backbone's architecture, and each update samples new views.
    """

    replayable = True

    @dataclass(frozen=True)
    class Options:
        weight: float = weight_option(1.0, "Weight of the discrepancy loss.")
        repeats: int = option(
            4, "Number of encoder updates in each step.", search=[1, 2, 4], minimum=1
        )

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.second_head = setup.build_network(self.normalisation()).head

    def stages(self) -> Sequence[Stage]:
        source_update = Update([self], self.compute_source_losses)
        head_update = Update([self.network.head, self.second_head], self.compute_head_losses)
        encoder_update = Update([self.network.encoder], self.compute_encoder_losses)
        return [Stage([source_update, head_update, *[encoder_update] * self.options.repeats])]

    def compute_source_losses(self, batch: Batch) -> dict[str, Tensor]:
        """Step A: train the encoder and both heads on the source."""
        source = self.network(batch.source(), Domain.SOURCE).features
        return {"classification": self.compute_classification_loss(source, batch.labels)}

    def compute_head_losses(self, batch: Batch) -> dict[str, Tensor]:
        """Step B: maximize the target discrepancy, subject to the source loss."""
        with torch.no_grad():
            source = self.network(batch.source(), Domain.SOURCE).features
            target = self.network(batch.target(), Domain.TARGET).features
        source_loss = self.compute_classification_loss(source, batch.labels)
        return {"heads": source_loss - self.compute_discrepancy(target)}

    def compute_encoder_losses(self, batch: Batch) -> dict[str, Tensor]:
        """Step C: minimize the target discrepancy."""
        target = self.network(batch.target(), Domain.TARGET).features
        return {"discrepancy": self.compute_discrepancy(target)}

    def compute_classification_loss(self, features: Tensor, labels: Tensor) -> Tensor:
        first, second = self.network.head(features), self.second_head(features)
        return cross_entropy(first, labels) + cross_entropy(second, labels)

    def compute_discrepancy(self, features: Tensor) -> Tensor:
        first, second = self.network.head(features), self.second_head(features)
        return self.options.weight * (first.softmax(1) - second.softmax(1)).abs().mean()

    def predict(self, images: Tensor, domain: Domain) -> Output:
        features, logits = self.network(images, domain)
        return Output(features, (logits + self.second_head(features)) / 2)
