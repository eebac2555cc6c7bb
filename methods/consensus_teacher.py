"""This project's method, which combines published components. docs/results.md has the ablation."""

from dataclasses import dataclass

import torch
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
from uda_bench.nn import WeightAverage, cosine_rampup, pseudo_label_loss

# Momentum of the running class distribution (`shares`), confidence and disagreement rate.
STATISTICS_MOMENTUM = 0.02


@register_method("consensus-teacher", version=1)
class ConsensusTeacher(Method):
    """Train a student on pseudo-labels from the consensus of its strong views and a mean teacher's
    weak view.

    The mean teacher comes from French et al. (2018), the consensus from Roy et al. (2019), weak and
    strong views of both domains from Berthelot et al. (2022), distribution alignment from Berthelot
    et al. (2020), and the adaptive threshold from Wang et al. (2023). Alignment prevents the
    collapse of a difficult class, but would also split the large classes of an imbalanced target.
    It is therefore bounded, and decreases as teacher and student agree more.
    """

    replayable = True
    compares_views = True
    shares: Tensor
    confidence: Tensor
    disagreement: Tensor

    @dataclass(frozen=True)
    class Options:
        weight: float = weight_option(2.0, "Weight of the pseudo-label loss.")
        rampup: float = share_option(
            0.4, "Fraction of the run over which the pseudo-label weight ramps up.", (0.2, 0.6)
        )
        views: int = option(
            2, "Number of strong views of each target image.", search=[1, 2], minimum=1
        )
        vote: float = share_option(
            0.5,
            "Weight of the student's logits in the consensus. The teacher's have the remainder.",
            (0.2, 0.8),
        )
        threshold: float = share_option(
            0.8,
            "Confidence threshold, as a multiple of the pseudo-labels' running mean confidence.",
            (0.5, 1),
        )
        alignment: float = option(
            1.0,
            "Strength of the alignment of pseudo-labels to a uniform class distribution.",
            search=(0, 2),
            minimum=0,
        )
        doubt: float = share_option(
            0.15,
            "Teacher-student disagreement rate below which the distribution alignment strength "
            "decreases linearly to 0.",
            (0.05, 0.3),
        )
        floor: float = share_option(
            0.1,
            "Fraction of the uniform probability that is added to each class's frequency, which "
            "bounds the logit adjustment.",
            (0, 0.3),
        )
        decay: float = share_option(
            0.98, "Decay rate of the teacher's exponential moving average.", (0.95, 0.999)
        )

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        # With averaged statistics, an image's label does not depend on the rest of its batch.
        self.teacher = WeightAverage(self.network, self.options.decay, buffers=True).eval()
        self.register_buffer("shares", torch.full([setup.classes], 1 / setup.classes))
        self.register_buffer("confidence", torch.tensor(1 / setup.classes))
        self.register_buffer("disagreement", torch.tensor(1.0))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        options = self.options
        source_views = torch.cat([batch.source(), batch.source(weak=True)])
        target_views = torch.cat([batch.target() for _ in range(options.views)])
        source = self.network(source_views, Domain.SOURCE).logits
        student = self.network(target_views, Domain.TARGET).logits
        teacher = self.teacher(batch.target(weak=True), Domain.TARGET).logits
        student_views = student.detach().unflatten(0, (options.views, -1))
        labels, confidence_mask = self.compute_pseudo_labels(teacher, student_views)
        labels = labels.repeat(options.views)
        confidence_mask = confidence_mask.repeat(options.views)
        target_loss = pseudo_label_loss(student, labels, confidence_mask)
        ramp = batch.scheduled(lambda progress: cosine_rampup(progress, options.rampup))
        return {
            "classification": cross_entropy(source, batch.labels.repeat(2)),
            "pseudo-labels": ramp * options.weight * target_loss,
        }

    def compute_pseudo_labels(
        self, teacher_logits: Tensor, student_logits: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return each image's pseudo-label and a confidence mask, and update the running
        statistics.

        `teacher_logits` has shape (images, classes), and `student_logits` (views, images, classes).
        """
        logits = teacher_logits.lerp(student_logits.mean(0), self.options.vote)
        self.shares.lerp_(logits.softmax(1).mean(0), STATISTICS_MOMENTUM)
        disagrees = student_logits.argmax(2) != teacher_logits.argmax(1)
        self.disagreement.lerp_(disagrees.float().mean(), STATISTICS_MOMENTUM)
        confidence, labels = (logits + self.compute_logit_adjustment()).softmax(1).max(1)
        self.confidence.lerp_(confidence.mean(), STATISTICS_MOMENTUM)
        return labels, confidence >= self.options.threshold * self.confidence

    def compute_logit_adjustment(self) -> Tensor:
        """Return the offset that distribution alignment adds to each class's logit."""
        options = self.options
        strength = options.alignment * ((self.disagreement + 1e-6) / options.doubt).clamp(max=1)
        return -strength * (self.shares + options.floor / len(self.shares) + 1e-6).log()

    def after_step(self) -> None:
        self.teacher.follow(self.network)

    def predict(self, images: Tensor, domain: Domain) -> Output:
        return self.teacher(images, domain)
