"""Roy et al., "Unsupervised domain adaptation using feature-whitening and consensus loss", 2019."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from uda_bench import (
    Batch,
    Domain,
    Method,
    Normalisation,
    Output,
    Setup,
    option,
    register_method,
    share_option,
    weight_option,
)
from uda_bench.nn import (
    DomainBatchNorm,
    DomainWhitening,
    WeightAverage,
    entropy,
    min_entropy_consensus,
)


@register_method("dwt", version=1)
class Dwt(Method):
    """Whiten each domain's features, and minimize target entropy (Roy et al., 2019)."""

    replayable = True

    @dataclass(frozen=True)
    class Options:
        weight: float = weight_option(0.1, "Weight of the unsupervised target loss.")
        group_size: int = option(
            4, "Number of channels that are whitened together.", search=[2, 4, 8, 16], minimum=1
        )
        normalise_logits: bool = option(
            True, "Apply batch norm to the logits, as the authors do on small images."
        )
        refresh: bool = option(
            False,
            "Re-estimate target statistics before each evaluation, as the authors do on photos.",
        )

    def normalisation(self) -> Normalisation:
        whitening = partial(DomainWhitening, group_size=self.options.group_size)
        logits = DomainBatchNorm if self.options.normalise_logits else None
        return Normalisation(whitening, hidden=DomainBatchNorm, logits=logits, deep=DomainBatchNorm)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        source = self.network(batch.source(), Domain.SOURCE)
        return {
            "classification": cross_entropy(source.logits, batch.labels),
            "target": self.options.weight * self.compute_target_loss(batch),
        }

    def compute_target_loss(self, batch: Batch) -> Tensor:
        return entropy(self.network(batch.target(), Domain.TARGET).logits)

    def before_scoring(self) -> None:
        if self.options.refresh:
            self.estimate_target_statistics()


@register_method("dwt-mec", version=1)
class DwtMec(Dwt):
    """Combine DWT with the min-entropy consensus loss on two target views (Roy et al., 2019)."""

    replayable = True
    compares_views = True

    @dataclass(frozen=True)
    class Options(Dwt.Options):
        weak_first: bool = option(
            False, "Use weak augmentation for one of the two views, as the authors do on photos."
        )

    def compute_target_loss(self, batch: Batch) -> Tensor:
        first_view = batch.target(weak=self.options.weak_first)
        views = torch.cat([first_view, batch.target()])  # One pass, for shared batch statistics.
        return min_entropy_consensus(*self.network(views, Domain.TARGET).logits.chunk(2))


@register_method("dwt-mec-mt", version=1)
class DwtMecMeanTeacher(DwtMec):
    """Combine DWT with the min-entropy consensus of a student and its mean teacher (Roy et al.,
    2019).

    The authors published no code for this variant, so the details are an interpretation of the
    paper.
    """

    replayable = True

    @dataclass(frozen=True)
    class Options(DwtMec.Options):
        decay: float = share_option(
            0.99, "Decay rate of the teacher's exponential moving average.", (0.95, 0.999)
        )

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.teacher = WeightAverage(self.network, self.options.decay)

    def compute_target_loss(self, batch: Batch) -> Tensor:
        student = self.network(batch.target(), Domain.TARGET)
        teacher = self.teacher(batch.target(weak=self.options.weak_first), Domain.TARGET)
        return min_entropy_consensus(student.logits, teacher.logits)

    def after_step(self) -> None:
        self.teacher.follow(self.network)

    def predict(self, images: Tensor, domain: Domain) -> Output:
        # The teacher receives only target images, so it has no source running statistics.
        return (self.teacher if domain is Domain.TARGET else self.network)(images, domain)
