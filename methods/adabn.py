"""Li et al., "Revisiting batch normalization for practical domain adaptation", 2016."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import cross_entropy

from uda_bench import Batch, Domain, Method, option, register_method


@register_method("adabn", version=1)
class AdaptiveBatchNorm(Method):
    """Train on the source, then re-estimate batch norm statistics on the target (Li et al., 2016).

    For a large target, the statistics are averaged over a random subset.
    """

    replayable = True
    uses_target = "statistics"

    @dataclass(frozen=True)
    class Options:
        batches: int = option(
            100,
            "Maximum number of target batches used to estimate the statistics.",
            search=[10, 100],
            minimum=1,
        )

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        source = self.network(batch.source(), Domain.SOURCE)
        return {"classification": cross_entropy(source.logits, batch.labels)}

    def before_scoring(self) -> None:
        self.estimate_target_statistics(self.options.batches)
