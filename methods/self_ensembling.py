"""French, Mackiewicz and Fisher, "Self-ensembling for visual domain adaptation", ICLR 2018."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import cross_entropy

from uda_bench import (
    Batch,
    Domain,
    Method,
    Output,
    Setup,
    option,
    register_method,
    share_option,
    weight_option,
)
from uda_bench.nn import WeightAverage, class_balance, consistency, gaussian_rampup

# `rampup` is in the paper's epochs, so it covers the same fraction of a run of any length.
PAPER_EPOCH_COUNT = 300


@register_method("se", version=1)
class SelfEnsembling(Method):
    """Match a mean teacher's confident predictions on the target (French et al., 2018)."""

    replayable = True
    compares_views = True

    @dataclass(frozen=True)
    class Options:
        weight: float = weight_option(3.0, "Weight of the unsupervised losses.")
        threshold: float = share_option(
            0.96837722, "Confidence that the teacher's prediction must exceed.", (0.8, 0.99)
        )
        decay: float = share_option(
            0.99, "Decay rate of the teacher's exponential moving average.", (0.95, 0.999)
        )
        class_balance: float = option(
            0.0, "Weight of the class balance loss.", search=[0, 0.005], minimum=0
        )
        rampup: int = option(
            0,
            "Length of the weight's ramp-up, in epochs out of 300. A value above 0 replaces the "
            "confidence threshold.",
            search=[0, 80],
            minimum=0,
        )

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.teacher = WeightAverage(self.network, self.options.decay)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        options = self.options
        source = self.network(batch.source(), Domain.SOURCE)
        student = self.network(batch.target(), Domain.TARGET).logits.softmax(1)
        teacher = self.teacher(batch.target(), Domain.TARGET).logits.softmax(1)

        if options.rampup:
            ramp = batch.scheduled(
                lambda progress: gaussian_rampup(int(PAPER_EPOCH_COUNT * progress), options.rampup)
            )
            weights = options.weight * ramp * teacher.new_ones(len(teacher))
        else:
            weights = options.weight * (teacher.amax(1) > options.threshold)

        losses = {
            "classification": cross_entropy(source.logits, batch.labels),
            "consistency": consistency(student, teacher, weights),
        }
        if options.class_balance:
            losses["balance"] = options.class_balance * weights.mean() * class_balance(student)
        return losses

    def after_step(self) -> None:
        self.teacher.follow(self.network)

    def predict(self, images: Tensor, domain: Domain) -> Output:
        # The teacher receives only target images, so it has no source running statistics.
        return (self.teacher if domain is Domain.TARGET else self.network)(images, domain)
