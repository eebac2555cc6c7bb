"""The interface of a backbone: an encoder, a head, and configurable normalization layers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor, nn

from uda_bench.nn.domain import Domain, DomainBatchNorm, select_domain
from uda_bench.nn.precision import MixedPrecision

type NormFactory = Callable[[int], nn.Module]


@dataclass(frozen=True)
class Normalisation:
    """Factories for a backbone's normalization layers. Each takes the number of channels."""

    convolutions: NormFactory = DomainBatchNorm
    hidden: NormFactory | None = None
    logits: NormFactory | None = None
    # Replaces `convolutions` after the first stage of a pretrained network.
    deep: NormFactory | None = None


class Output(NamedTuple):
    features: Tensor
    logits: Tensor


class Network(MixedPrecision):
    """An `encoder` from images to `width` features, and a float32 `head` from those to logits.

    The head has only the last linear layer and the logit normalization, since methods copy it.
    """

    def __init__(self, encoder: nn.Module, head: nn.Module, width: int) -> None:
        super().__init__()
        self.encoder, self.head, self.width = encoder, head, width

    def forward(self, images: Tensor, domain: Domain) -> Output:
        select_domain(self, domain)
        features = self.run(self.encoder, images)
        return Output(features, self.head(features))
