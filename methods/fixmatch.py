"""Methods that use confident predictions on a weak view as pseudo-labels for a strong view.

Sohn et al., "FixMatch", NeurIPS 2020.
Berthelot et al., "AdaMatch", ICLR 2022.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from uda_bench import (
    Batch,
    Domain,
    Method,
    Output,
    Setup,
    option,
    register_method,
    share_option,
    weight_option,
)
from uda_bench.nn import WeightAverage, cosine_rampup, pseudo_label_loss


@register_method("fixmatch", version=1)
class FixMatch(Method):
    """Train a strong view of each target image on the confident pseudo-label of a weak view (Sohn
    et al., 2020).

    The augmentation is the protocol's, whereas the paper uses RandAugment. Source images use the
    strong view.
    """

    replayable = True
    compares_views = True

    @dataclass(frozen=True)
    class Options:
        weight: float = weight_option(1.0, "Weight of the pseudo-label loss.")
        threshold: float = share_option(
            0.9, "Confidence that the weak view's prediction must exceed.", (0.7, 0.99)
        )

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        source = self.network(batch.source(), Domain.SOURCE).logits
        strong_logits = self.network(batch.target(), Domain.TARGET).logits
        with torch.no_grad():
            weak_logits = self.network(batch.target(weak=True), Domain.TARGET).logits
        confidence, labels = weak_logits.softmax(1).max(1)
        confidence_mask = confidence > self.options.threshold
        target_loss = pseudo_label_loss(strong_logits, labels, confidence_mask)
        return {
            "classification": cross_entropy(source, batch.labels),
            "pseudo-labels": self.options.weight * target_loss,
        }


@register_method("adamatch", version=1)
class AdaMatch(Method):
    """Extend FixMatch with random logit interpolation, distribution alignment and a relative
    confidence threshold (Berthelot et al., 2022).

    As in the paper, target images share batch statistics with source images. The augmentation and
    the equal batch sizes are the protocol's, whereas the paper uses CTAugment and three times as
    many target images.
    """

    replayable = True
    compares_views = True
    recent_shares: Tensor

    @dataclass(frozen=True)
    class Options:
        weight: float = weight_option(1.0, "Weight of the pseudo-label loss.")
        threshold: float = share_option(
            0.9, "Confidence threshold, as a multiple of the mean source confidence.", (0.7, 0.99)
        )
        decay: float = share_option(
            0.999, "Decay rate of the weight average that is used for prediction.", (0.98, 0.999)
        )
        window: int = option(
            128,
            "Number of batches over which the class distributions are averaged.",
            search=[8, 32, 128],
            minimum=1,
        )

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.average = WeightAverage(self.network, self.options.decay, buffers=True)
        shape = self.options.window, len(Domain), setup.classes
        self.register_buffer("recent_shares", torch.full(shape, 1 / setup.classes))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        source_views = torch.cat([batch.source(weak=True), batch.source()])
        all_views = torch.cat([source_views, batch.target(weak=True), batch.target()])
        joint_logits, target = self.network(all_views, Domain.TARGET).logits.chunk(2)
        source_only_logits = self.network(source_views, Domain.SOURCE).logits
        # Random logit interpolation.
        source = source_only_logits.lerp(joint_logits, torch.rand_like(source_only_logits))

        # Distribution alignment, and the relative confidence threshold.
        weak_source, weak_target = (
            logits.chunk(2)[0].detach().softmax(1) for logits in (source, target)
        )
        distributions = torch.stack([weak_source.mean(0), weak_target.mean(0)])
        self.recent_shares.copy_(torch.cat([self.recent_shares[1:], distributions[None]]))
        source_distribution, target_distribution = self.recent_shares.mean(0) + 1e-6
        aligned = normalize(weak_target * source_distribution / target_distribution, p=1)
        confidence, labels = aligned.max(1)
        confidence_mask = confidence >= self.options.threshold * weak_source.amax(1).mean()

        ramp = batch.scheduled(lambda progress: cosine_rampup(progress, 0.5))
        target_loss = pseudo_label_loss(target.chunk(2)[1], labels, confidence_mask)
        return {
            "classification": cross_entropy(source, batch.labels.repeat(2)),
            "pseudo-labels": self.options.weight * ramp * target_loss,
        }

    def after_step(self) -> None:
        self.average.follow(self.network)

    def predict(self, images: Tensor, domain: Domain) -> Output:
        return self.average(images, domain)
