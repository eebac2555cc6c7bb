"""Grandvalet and Bengio, "Semi-supervised learning by entropy minimization", NIPS 2004."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import cross_entropy

from uda_bench import Batch, Domain, Method, register_method, weight_option
from uda_bench.nn import entropy


@register_method("entropy", version=1)
class EntropyMinimization(Method):
    """Minimize the entropy of target predictions (Grandvalet and Bengio, 2005)."""

    replayable = True

    @dataclass(frozen=True)
    class Options:
        weight: float = weight_option(0.1, "Weight of the target entropy loss.")

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        source = self.network(batch.source(), Domain.SOURCE)
        target = self.network(batch.target(), Domain.TARGET)
        return {
            "classification": cross_entropy(source.logits, batch.labels),
            "entropy": self.options.weight * entropy(target.logits),
        }
