"""Russo et al., "From source to target and back: symmetric bi-directional adaptive GAN", 2018."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from uda_bench import (
    Batch,
    Domain,
    Method,
    Output,
    OwnRate,
    Setup,
    Stage,
    Update,
    option,
    register_method,
    share_option,
    weight_option,
)
from uda_bench.nn import ImageCritic, Translator, running_statistics


@register_method("sbada-gan", version=1)
class SbadaGan(Method):
    """Translate each domain into the other, and ensemble a classifier for each domain (Russo et
    al., 2018).

    The ensemble weights are equal, whereas the paper tunes them on target labels. The generators
    are residual, and the classifiers use the protocol's learning rate.
    """

    needs_pixels = True

    @dataclass(frozen=True)
    class Options:
        weight: float = weight_option(10.0, "Weight of both classifiers' supervised losses.")
        self_label_from: float = share_option(
            0.5, "Fraction of the run before the self-labeling loss becomes active.", (0.2, 0.9)
        )
        learning_rate: float = weight_option(
            1e-4, "Learning rate of the generators and the discriminators."
        )
        width: int = option(
            64,
            "Base number of channels in the generators and the discriminators.",
            search=[8, 16, 32, 64],
            minimum=1,
        )
        blocks: int = option(
            4, "Number of residual blocks in each generator.", search=[1, 2, 4], minimum=0
        )

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        shape, width, blocks = setup.image_shape, self.options.width, self.options.blocks
        self.target_network = setup.build_network(self.normalisation())
        self.to_source, self.to_target = (Translator(shape, width, blocks) for _ in range(2))
        self.source_critic, self.target_critic = (ImageCritic(shape, width) for _ in range(2))

    def stages(self) -> Sequence[Stage]:
        def set_gan_learning_rate(*modules: nn.Module) -> list[OwnRate]:
            return [OwnRate(module, self.options.learning_rate, momentum=0.5) for module in modules]

        generators = set_gan_learning_rate(self.to_source, self.to_target)
        generator_update = Update([self.network, self.target_network, *generators], self.losses)
        critic_update = Update(
            set_gan_learning_rate(self.source_critic, self.target_critic),
            self.compute_critic_losses,
        )
        return [Stage([generator_update, critic_update])]

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        source, target = batch.source(), batch.target()
        fake_target, fake_source = self.to_target(source), self.to_source(target)
        batch.memo["source"] = torch.cat([source, fake_source.detach()])
        batch.memo["target"] = torch.cat([target, fake_target.detach()])

        def compute_label_loss(network: nn.Module, images: Tensor) -> Tensor:
            return cross_entropy(network(images, Domain.SOURCE).logits, batch.labels)

        with running_statistics(self, momentum=0):  # Evaluation never sees round-trip images.
            class_consistency_loss = compute_label_loss(self.network, self.to_source(fake_target))
        source_loss = compute_label_loss(self.network, source)
        translated_loss = compute_label_loss(self.target_network, fake_target)
        losses = {
            "classification": self.options.weight * source_loss,
            "translated": self.options.weight * translated_loss,
            "round trip": class_consistency_loss,
            "realism": compute_least_squares_loss(self.source_critic(fake_source), 1)
            + compute_least_squares_loss(self.target_critic(fake_target), 1),
        }
        logits = self.network(fake_source, Domain.TARGET).logits
        if batch.progress >= self.options.self_label_from:
            losses["self-label"] = cross_entropy(logits, logits.argmax(1))
        return losses

    def compute_critic_losses(self, batch: Batch) -> dict[str, Tensor]:
        losses = {}
        for name, critic in ("source", self.source_critic), ("target", self.target_critic):
            real, fake = critic(batch.memo[name]).chunk(2)
            real_loss = compute_least_squares_loss(real, 1)
            losses[f"{name} critic"] = real_loss + compute_least_squares_loss(fake, 0)
        return losses

    def predict(self, images: Tensor, domain: Domain) -> Output:
        if domain is Domain.SOURCE:
            return self.network(images, domain)
        # Its running statistics come from translated source images.
        direct = self.target_network(images, Domain.SOURCE)
        translated = self.network(self.to_source(images), Domain.TARGET)
        ensemble_logits = direct.logits.log_softmax(1).logaddexp(translated.logits.log_softmax(1))
        return Output(direct.features, ensemble_logits)


def compute_least_squares_loss(scores: Tensor, expected_score: float) -> Tensor:
    """Return the loss of a least-squares GAN, where 1 means real and 0 means fake."""
    return (scores - expected_score).square().mean()
