"""Shu et al., "A DIRT-T approach to unsupervised domain adaptation", ICLR 2018."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from uda_bench import (
    Batch,
    Domain,
    Method,
    Output,
    Setup,
    Stage,
    Update,
    option,
    register_method,
    share_option,
    weight_option,
)
from uda_bench.nn import Discriminator, WeightAverage, entropy, running_statistics

# The norm of the power iteration's random probe. The authors' 1e-6 is lost to rounding.
PROBE_RADIUS_FRACTION = 0.1


@register_method("vada", version=1)
class Vada(Method):
    """Combine domain-adversarial training with entropy minimization and virtual adversarial
    training (VAT) (Shu et al., 2018).

    The discriminator receives the backbone's last features, and the random probe of VAT has a tenth
    of the perturbation's radius.
    """

    replayable = True

    @dataclass(frozen=True)
    class Options:
        target_weight: float = weight_option(0.01, "Weight of the target entropy and VAT losses.")
        source_weight: float = weight_option(1.0, "Weight of the source VAT loss.")
        domain_weight: float = weight_option(0.01, "Weight of the domain confusion loss.")
        radius: float = weight_option(3.5, "L2 norm of the adversarial perturbation.")
        decay: float = share_option(
            0.998, "Decay rate of the weight average that is used for prediction.", (0.98, 0.999)
        )

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.discriminator = Discriminator(self.network.width, width=100, depth=1)
        self.average = WeightAverage(self.network, self.options.decay, buffers=True)

    def stages(self) -> Sequence[Stage]:
        network_update = Update([self.network], self.losses)
        discriminator_update = Update([self.discriminator], self.compute_discriminator_losses)
        return [Stage([network_update, discriminator_update])]

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        options, source_images, target_images = self.options, batch.source(), batch.target()
        source = self.network(source_images, Domain.SOURCE)
        target = self.network(target_images, Domain.TARGET)
        batch.memo.update(source=source.features.detach(), target=target.features.detach())
        confusion_loss = self.discriminator.loss(source=target.features, target=source.features)
        source_vat_loss = self.compute_vat_loss(source_images, source.logits, Domain.SOURCE)
        target_loss = self.compute_cluster_loss(target_images, target.logits)
        return {
            "classification": cross_entropy(source.logits, batch.labels),
            "confusion": options.domain_weight * confusion_loss,
            "source": options.source_weight * source_vat_loss,
            "target": options.target_weight * target_loss,
        }

    def compute_discriminator_losses(self, batch: Batch) -> dict[str, Tensor]:
        return {"domain": self.discriminator.loss(batch.memo["source"], batch.memo["target"])}

    def compute_cluster_loss(self, images: Tensor, logits: Tensor) -> Tensor:
        """Return the penalty for violating the cluster assumption on target `images`."""
        return entropy(logits) + self.compute_vat_loss(images, logits, Domain.TARGET)

    def compute_vat_loss(self, images: Tensor, logits: Tensor, domain: Domain) -> Tensor:
        """Return the cross-entropy from `logits` to the prediction under an adversarial
        perturbation.

        One power iteration estimates the perturbation (Miyato et al., 2018).
        """

        def compute_divergence(perturbation: Tensor) -> Tensor:
            perturbed_logits = self.network(images + perturbation, domain).logits
            return cross_entropy(perturbed_logits, logits.detach().softmax(1))

        def scale_to_radius(direction: Tensor) -> Tensor:
            return self.options.radius * normalize(direction.flatten(1)).view(images.shape)

        probe = (PROBE_RADIUS_FRACTION * scale_to_radius(torch.randn_like(images))).requires_grad_()
        with running_statistics(self.network, momentum=0):
            [gradient] = torch.autograd.grad(compute_divergence(probe), probe)
            return compute_divergence(scale_to_radius(gradient))

    def after_step(self) -> None:
        self.average.follow(self.network)

    def predict(self, images: Tensor, domain: Domain) -> Output:
        return self.average(images, domain)


@register_method("dirt-t", version=1)
class DirtT(Vada):
    """Train VADA, then refine it on the target only, with a penalty for diverging from a teacher
    (Shu et al., 2018).

    The two stages share one step budget.
    """

    @dataclass(frozen=True)
    class Options(Vada.Options):
        vada_share: float = share_option(
            0.5, "Fraction of the steps spent in the VADA stage.", (0.3, 0.9)
        )
        teacher_weight: float = weight_option(
            0.01, "Weight of the cross-entropy to the teacher's predictions."
        )
        teachers: int = option(
            16,
            "Number of times that the teacher is copied from the weight average.",
            search=(2, 32),
            minimum=1,
        )

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.teacher = deepcopy(self.network).requires_grad_(False).eval()

    def stages(self) -> Sequence[Stage]:
        vada_fraction, [vada_stage] = self.options.vada_share, super().stages()
        refinement = Update([self.network], self.compute_refinement_losses)
        return [Stage(vada_stage.updates, vada_fraction), Stage([refinement], 1 - vada_fraction)]

    def compute_refinement_losses(self, batch: Batch) -> dict[str, Tensor]:
        if batch.begins_round(self.options.teachers):
            self.teacher.load_state_dict(self.average.model.state_dict())
        images = batch.target()
        logits = self.network(images, Domain.TARGET).logits
        teacher_probabilities = self.teacher(images, Domain.TARGET).logits.softmax(1)
        return {
            "target": self.options.target_weight * self.compute_cluster_loss(images, logits),
            "teacher": self.options.teacher_weight * cross_entropy(logits, teacher_probabilities),
        }
