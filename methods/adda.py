"""Tzeng et al., "Adversarial discriminative domain adaptation", CVPR 2017."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import cross_entropy, softplus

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
from uda_bench.nn import Discriminator


@register_method("adda", version=1)
class Adda(Method):
    """Train on the source, then adversarially map target features to the source feature
    distribution (Tzeng et al., 2017).

    The encoder has one set of running statistics, which adapts to the target with it. The frozen
    source encoder stays in training mode, since otherwise dropout and batch statistics alone would
    identify the domain.
    """

    replayable = True

    @dataclass(frozen=True)
    class Options:
        source_share: float = share_option(
            0.5, "Fraction of the steps spent in the source training stage.", (0.3, 0.9)
        )
        learning_rate: float = weight_option(2e-4, "Learning rate of the adversarial stage.")
        width: int = option(
            500,
            "Number of units in each hidden layer of the discriminator.",
            search=[100, 500, 1024],
            minimum=1,
        )

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.source_network = deepcopy(self.network).requires_grad_(False)
        self.discriminator = Discriminator(self.network.width, self.options.width, depth=2)

    def stages(self) -> Sequence[Stage]:
        learning_rate, source_fraction = self.options.learning_rate, self.options.source_share
        encoder = OwnRate(self.network.encoder, learning_rate, momentum=0.5)
        discriminator = OwnRate(self.discriminator, learning_rate, momentum=0.5)
        adversarial_updates = [
            Update([encoder], self.compute_encoder_losses),
            Update([discriminator], self.compute_discriminator_losses),
        ]
        return [
            Stage([Update([self.network], self.compute_source_losses)], source_fraction),
            Stage(adversarial_updates, 1 - source_fraction, start=self.copy_source_network),
        ]

    def compute_source_losses(self, batch: Batch) -> dict[str, Tensor]:
        source = self.network(batch.source(), Domain.SOURCE)
        return {"classification": cross_entropy(source.logits, batch.labels)}

    def copy_source_network(self) -> None:
        self.source_network.load_state_dict(self.network.state_dict())

    def compute_encoder_losses(self, batch: Batch) -> dict[str, Tensor]:
        """Return the GAN loss with inverted labels, which classifies target features as source."""
        target = self.network(batch.target(), Domain.SOURCE).features
        batch.memo["target"] = target.detach()
        return {"fooling": softplus(-self.discriminator(target)).mean()}

    def compute_discriminator_losses(self, batch: Batch) -> dict[str, Tensor]:
        source = self.source_network(batch.source(), Domain.SOURCE).features
        return {"domain": self.discriminator.loss(source, batch.memo["target"])}

    def predict(self, images: Tensor, domain: Domain) -> Output:
        return self.network(images, Domain.SOURCE)
