"""Jin et al., "Minimum class confusion for versatile domain adaptation", ECCV 2020."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from uda_bench import Batch, Domain, Method, option, register_method, weight_option
from uda_bench.nn import certainty_weights


@register_method("mcc", version=1)
class MinimumClassConfusion(Method):
    """Minimize the pairwise class confusion of target predictions (Jin et al., 2020)."""

    replayable = True

    @dataclass(frozen=True)
    class Options:
        weight: float = weight_option(1.0, "Weight of the class confusion loss.")
        temperature: float = option(
            2.5, "Softmax temperature of the target predictions.", search=(1, 4), minimum=0.01
        )

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        source = self.network(batch.source(), Domain.SOURCE).logits
        target = self.network(batch.target(), Domain.TARGET).logits / self.options.temperature
        probabilities = target.softmax(1)
        confusion = (certainty_weights(target) * probabilities.T) @ probabilities
        confusion = normalize(confusion, p=1)
        return {
            "classification": cross_entropy(source, batch.labels),
            "confusion": self.options.weight * (confusion.sum(1) - confusion.diag()).mean(),
        }
