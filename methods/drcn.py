"""Ghifary et al., "Deep reconstruction-classification networks", ECCV 2016."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, mse_loss

from uda_bench import Batch, Domain, Method, Setup, option, register_method, share_option
from uda_bench.nn import Decoder

STATISTICS_BATCH_COUNT = 100


@register_method("drcn", version=1)
class Drcn(Method):
    """Classify the source and reconstruct the target with a shared encoder (Ghifary et al., 2016).

    Each step minimizes both losses, whereas the authors alternate by epoch. The decoder is generic,
    and does not mirror the encoder. Target statistics are estimated on uncorrupted images.
    """

    replayable = True
    needs_pixels = True

    @dataclass(frozen=True)
    class Options:
        balance: float = share_option(
            0.5,
            "Weight of the classification loss. The reconstruction loss has 1 minus this weight.",
            (0.1, 0.9),
        )
        corruption: float = share_option(
            0.5, "Probability that a target pixel is set to 0.", (0, 0.7)
        )
        width: int = option(
            32,
            "Number of channels in the decoder's last hidden layer.",
            search=[8, 16, 32, 64],
            minimum=1,
        )

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.decoder = Decoder(self.network.width, setup.image_shape, self.options.width)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        source, images = self.network(batch.source(), Domain.SOURCE), batch.target()
        corrupted = images * (torch.rand_like(images) >= self.options.corruption)
        decoded = self.decoder(self.network(corrupted, Domain.TARGET).features)
        return {
            "classification": self.options.balance * cross_entropy(source.logits, batch.labels),
            "reconstruction": (1 - self.options.balance) * mse_loss(decoded, images),
        }

    def before_scoring(self) -> None:
        self.estimate_target_statistics(STATISTICS_BATCH_COUNT)
