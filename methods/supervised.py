"""Supervised baselines, which give the lower and the upper reference accuracy."""

from torch import Tensor
from torch.nn.functional import cross_entropy

from uda_bench import Batch, Domain, Method, Output, register_method


@register_method("source-only", version=1)
class SourceOnly(Method):
    """Train on the source only, as the baseline without adaptation."""

    replayable = True
    uses_target = "nothing"

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        source = self.network(batch.source(), Domain.SOURCE)
        return {"classification": cross_entropy(source.logits, batch.labels)}

    def predict(self, images: Tensor, domain: Domain) -> Output:
        return self.network(images, Domain.SOURCE)


@register_method("target-only", version=1)
class TargetOnly(Method):
    """Train on the target's labels, as the upper reference for adaptation."""

    replayable = True
    uses_target = "labels"

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        target = self.network(batch.target(), Domain.TARGET)
        return {"classification": cross_entropy(target.logits, batch.target_labels)}

    def predict(self, images: Tensor, domain: Domain) -> Output:
        return self.network(images, Domain.TARGET)
