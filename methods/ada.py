"""Haeusser et al., "Associative domain adaptation", ICCV 2017."""

import math
from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import cross_entropy

from uda_bench import Batch, Domain, Method, register_method, share_option, weight_option


@register_method("ada", version=1)
class AssociativeAdaptation(Method):
    """Train source-target-source random walks to return to their class and to visit every target
    image (Haeusser et al., 2017).

    The embedding is the backbone's features, and dot products are divided by the square root of
    their dimension. Batches are the protocol's, whereas the paper samples about 1,000
    class-balanced images.
    """

    @dataclass(frozen=True)
    class Options:
        walker: float = weight_option(1.0, "Weight of the walker loss on round trips.")
        visit: float = weight_option(0.2, "Weight of the visit loss on target images.")
        delay: float = share_option(
            0.04, "Fraction of the run before the walker and visit losses become active.", (0, 0.3)
        )

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        source = self.network(batch.source(), Domain.SOURCE)
        target = self.network(batch.target(), Domain.TARGET)
        losses = {"classification": cross_entropy(source.logits, batch.labels)}
        if batch.progress < self.options.delay:
            return losses

        similarity = source.features @ target.features.T / math.sqrt(self.network.width)
        source_to_target, target_to_source = similarity.softmax(1), similarity.T.softmax(1)
        same_class = batch.labels[:, None] == batch.labels
        expected_round_trip = same_class / same_class.sum(1, keepdim=True)
        round_trip, visit = source_to_target @ target_to_source, source_to_target.mean(0)
        walker_loss = -(expected_round_trip * (round_trip + 1e-8).log()).sum(1).mean()
        return losses | {
            "walker": self.options.walker * walker_loss,
            "visit": self.options.visit * -(visit + 1e-8).log().mean(),
        }
