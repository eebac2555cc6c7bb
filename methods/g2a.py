"""Sankaranarayanan et al., "Generate to adapt", CVPR 2018."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, softplus

from uda_bench import (
    Batch,
    Domain,
    Method,
    OwnRate,
    Setup,
    Stage,
    Update,
    option,
    register_method,
    weight_option,
)
from uda_bench.nn import Decoder, ImageCritic


@register_method("g2a", version=1)
class GenerateToAdapt(Method):
    """Train the encoder so that features of both domains generate source-like images in an AC-GAN
    (Sankaranarayanan et al., 2018).

    The encoder and the classifier share one update, which runs first and uses the protocol's
    learning rate. The generator and the discriminator have generic architectures.
    """

    replayable = True
    needs_pixels = True

    @dataclass(frozen=True)
    class Options:
        source_weight: float = weight_option(
            0.1, "Weight of the class loss on images generated from source features."
        )
        target_weight: float = weight_option(
            0.03, "Weight of the adversarial loss on images generated from target features."
        )
        learning_rate: float = weight_option(
            5e-4, "Learning rate of the generator and the discriminator."
        )
        width: int = option(
            64,
            "Base number of channels in the generator and the discriminator.",
            search=[8, 16, 32, 64],
            minimum=1,
        )
        noise: int = option(
            512, "Dimension of the generator's noise input.", search=[32, 512], minimum=0
        )

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        input_size = self.network.width + self.options.noise + setup.classes + 1
        self.generator = Decoder(input_size, setup.image_shape, self.options.width)
        self.critic = ImageCritic(setup.image_shape, self.options.width, 1 + setup.classes)

    def stages(self) -> Sequence[Stage]:
        learning_rate = self.options.learning_rate
        critic = OwnRate(self.critic, learning_rate, momentum=0.8)
        generator = OwnRate(self.generator, learning_rate, momentum=0.8)
        updates = [
            Update([self.network], self.compute_encoder_losses),
            Update([critic], self.compute_critic_losses),
            Update([generator], self.compute_generator_losses),
        ]
        return [Stage(updates)]

    def compute_encoder_losses(self, batch: Batch) -> dict[str, Tensor]:
        real = batch.source()
        source = self.network(real, Domain.SOURCE)
        target = self.network(batch.target(), Domain.TARGET)
        unknown_labels = torch.full_like(batch.labels, self.setup.classes)
        source_fakes = self.generate_images(source.features, batch.labels)
        fakes = torch.cat([source_fakes, self.generate_images(target.features, unknown_labels)])
        batch.memo.update(real=real, fakes=fakes.detach(), features=source.features.detach())
        source_scores, target_scores = self.critic(fakes).chunk(2)
        class_loss = cross_entropy(source_scores[:, 1:], batch.labels)
        return {
            "classification": cross_entropy(source.logits, batch.labels),
            "source": self.options.source_weight * class_loss,
            "target": self.options.target_weight * softplus(-target_scores[:, 0]).mean(),
        }

    def compute_critic_losses(self, batch: Batch) -> dict[str, Tensor]:
        images = torch.cat([batch.memo["real"], batch.memo["fakes"]])
        real_scores, source_scores, target_scores = self.critic(images).chunk(3)
        fake_loss = softplus(source_scores[:, 0]).mean() + softplus(target_scores[:, 0]).mean()
        return {"critic": compute_ac_gan_loss(real_scores, batch.labels) + fake_loss}

    def compute_generator_losses(self, batch: Batch) -> dict[str, Tensor]:
        scores = self.critic(self.generate_images(batch.memo["features"], batch.labels))
        return {"generator": compute_ac_gan_loss(scores, batch.labels)}

    def generate_images(self, features: Tensor, labels: Tensor) -> Tensor:
        noise = torch.randn(len(features), self.options.noise, device=features.device)
        class_indices = torch.arange(self.setup.classes + 1, device=labels.device)
        one_hot_labels = labels[:, None] == class_indices
        return self.generator(torch.cat([features, noise, one_hot_labels], 1))


def compute_ac_gan_loss(scores: Tensor, labels: Tensor) -> Tensor:
    """Return the loss for classifying images as real (column 0) and as `labels` (other columns)."""
    return softplus(-scores[:, 0]).mean() + cross_entropy(scores[:, 1:], labels)
