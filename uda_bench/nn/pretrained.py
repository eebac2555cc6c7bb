"""Wrap a pretrained encoder, and initialize new normalization layers from its batch norms."""

import torch
from torch import Tensor, nn

from uda_bench.nn.domain import DomainLayer
from uda_bench.utils.errors import UserError


class Pretrained(nn.Module):
    """Mark `body` as pretrained, so that it trains at the protocol's lower learning rate.

    `body` expects RGB images in [0, 1], standardized by the per-channel `mean` and `deviation`.
    `revision` is the hub commit of the weights that `load_timm` loaded into it, or None.
    """

    def __init__(
        self, body: nn.Module, mean: tuple[float, ...], deviation: tuple[float, ...]
    ) -> None:
        super().__init__()
        self.body, self.statistics = body, (mean, deviation)
        self.revision: str | None = getattr(body, "hub_revision", None)

    def forward(self, images: Tensor) -> Tensor:
        return self.body(images.expand(-1, 3, -1, -1))


@torch.no_grad()
def inherit(layer: nn.Module, batch_norm: nn.BatchNorm2d) -> nn.Module:
    """Initialize `layer` to compute the same function as the trained `batch_norm`. Return it."""
    if isinstance(layer, DomainLayer):
        layer.inherit(batch_norm)
    elif isinstance(layer, nn.BatchNorm2d):
        layer.load_state_dict(batch_norm.state_dict())
        layer.eps = batch_norm.eps
    else:
        raise UserError(
            f"{type(layer).__name__} cannot replace a pretrained BatchNorm2d. "
            "Subclass DomainLayer and define `inherit(batch_norm)`."
        )
    return layer
