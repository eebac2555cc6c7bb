"""Carlucci et al., "AutoDIAL: automatic domain alignment layers", ICCV 2017."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from uda_bench import Batch, Domain, Method, Normalisation, register_method, weight_option
from uda_bench.nn import DomainBatchNorm, entropy


@register_method("autodial", version=1)
class AutoDial(Method):
    """Learn how much each layer mixes the domains' batch statistics, and minimize target entropy
    (Carlucci et al., 2017)."""

    replayable = True

    @dataclass(frozen=True)
    class Options:
        weight: float = weight_option(0.1, "Weight of the target entropy loss.")

    def normalisation(self) -> Normalisation:
        return Normalisation(
            DomainAlignmentLayer, hidden=DomainAlignmentLayer, logits=DomainAlignmentLayer
        )

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        images = torch.cat([batch.source(), batch.target()])
        source, target = self.network(images, Domain.TARGET).logits.chunk(2)
        return {
            "classification": cross_entropy(source, batch.labels),
            "entropy": self.options.weight * entropy(target),
        }

    def after_step(self) -> None:
        for layer in self.modules():
            if isinstance(layer, DomainAlignmentLayer):
                layer.own_share.clamp_(0.5, 1)


class DomainAlignmentLayer(DomainBatchNorm):
    """Normalize each domain by the statistics of a mixture of both domains.

    `own_share` is the paper's alpha: the mixture weight of the domain being normalized. In
    training, the first half of a batch must be source images and the second half target images.
    """

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.own_share = nn.Parameter(torch.tensor(1.0))

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return super().forward(x)
        channels_last = x.movedim(1, -1)
        rows = channels_last.reshape(len(Domain), -1, x.shape[1])
        domain_mean = rows.mean(1, dtype=self.weight.dtype)
        centered = rows - domain_mean[:, None]
        domain_variance = (centered * centered).mean(1)

        alpha, mean_difference = self.own_share, domain_mean - domain_mean.flip(0)
        mean = domain_mean - (1 - alpha) * mean_difference
        variance = (
            domain_variance.flip(0).lerp(domain_variance, alpha)
            + alpha * (1 - alpha) * mean_difference**2
        )
        self.running_mean.lerp_(mean.detach(), self.momentum)
        self.running_variance.lerp_(variance.detach(), self.momentum)

        scale = self.weight * (variance + self.eps).rsqrt()
        shift = self.bias + (domain_mean - mean) * scale
        aligned = torch.addcmul(shift[:, None], centered, scale[:, None])
        return aligned.to(x.dtype).view(channels_last.shape).movedim(-1, 1)
