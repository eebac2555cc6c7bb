"""Laine and Aila, "Temporal ensembling for semi-supervised learning", ICLR 2017."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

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
from uda_bench.nn import consistency, evaluating, gaussian_rampup


@register_method("pi-model", version=1)
class PiModel(Method):
    """Match the predictions for two views of each target image (Laine and Aila, 2017).

    The consistency loss covers only the target, and the learning rate follows the protocol.
    """

    replayable = True
    compares_views = True

    @dataclass(frozen=True)
    class Options:
        weight: float = weight_option(50.0, "Weight of the consistency loss.")
        rampup: float = share_option(
            0.267, "Fraction of the run over which the consistency weight ramps up.", (0.1, 0.8)
        )

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        source = self.network(batch.source(), Domain.SOURCE)
        target = self.network(batch.target(), Domain.TARGET).logits.softmax(1)
        ramp = batch.scheduled(lambda progress: gaussian_rampup(progress, self.options.rampup))
        loss = self.compute_consistency_loss(target, batch)
        return {
            "classification": cross_entropy(source.logits, batch.labels),
            "consistency": self.options.weight * ramp * loss,
        }

    def compute_consistency_loss(self, probabilities: Tensor, batch: Batch) -> Tensor:
        second_view = self.network(batch.target(), Domain.TARGET).logits.softmax(1)
        return consistency(probabilities, second_view)


@register_method("temporal-ensembling", version=1)
class TemporalEnsembling(PiModel):
    """Match each target image's prediction to a moving average of its past predictions (Laine and
    Aila, 2017).

    The average is updated whenever an image is sampled. A run of fewer than `rounds` epochs also
    updates it by passes over the unaugmented target.
    """

    compares_views = False
    ensemble: Tensor

    @dataclass(frozen=True)
    class Options(PiModel.Options):
        decay: float = share_option(
            0.6, "Decay rate of an image's average prediction at each update.", (0.3, 0.9)
        )
        rounds: int = option(
            6,
            "Number of rounds in a run of fewer epochs than this. Each round after the first "
            "begins with a pass over the target.",
            search=(3, 20),
            minimum=1,
        )

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.register_buffer("ensemble", torch.zeros(setup.target_size, setup.classes))

    def compute_consistency_loss(self, probabilities: Tensor, batch: Batch) -> Tensor:
        epoch_count = batch.steps * len(probabilities) / self.setup.target_size
        round_count = self.options.rounds
        if epoch_count < round_count and batch.step and batch.begins_round(round_count):
            with evaluating(self.network):
                for indices, images in self.setup.target_batches():
                    logits = self.network(images, Domain.TARGET).logits
                    self.update_ensemble(indices, logits.softmax(1))
        past_means = self.ensemble[batch.target_indices]
        self.update_ensemble(batch.target_indices, probabilities.detach())
        # A row sums to 1 - decay ** update_count, so normalizing it is the bias correction.
        return consistency(probabilities, normalize(past_means, p=1), weights=past_means.any(1))

    def update_ensemble(self, indices: Tensor, probabilities: Tensor) -> None:
        means = probabilities.lerp(self.ensemble[indices], self.options.decay)
        # Indices can repeat, and then indexed assignment is nondeterministic on a GPU.
        row_indices = indices[:, None].expand_as(means)
        self.ensemble.scatter_reduce_(0, row_indices, means, "amax", include_self=False)
