"""Domain-adversarial training through a reversed gradient.

Ganin et al., "Domain-adversarial training of neural networks", JMLR 2016.
Long et al., "Conditional adversarial domain adaptation", NeurIPS 2018.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from uda_bench import Batch, Domain, Method, Output, Setup, option, register_method, weight_option
from uda_bench.nn import Discriminator, certainty_weights, reverse_gradient, sigmoid_rampup

# Above this value of features x classes, CDAN replaces the outer product by a random projection.
MAX_OUTER_PRODUCT_SIZE, PROJECTED_WIDTH = 4096, 1024


@register_method("dann", version=1)
class Dann(Method):
    """Learn domain-invariant features by reversing the gradient of a domain discriminator (Ganin
    et al., 2016)."""

    replayable = True

    @dataclass(frozen=True)
    class Options:
        weight: float = weight_option(1.0, "Weight of the domain classification loss.")
        width: int = option(
            100,
            "Number of units in each hidden layer of the discriminator.",
            search=[100, 500, 1024],
            minimum=1,
        )
        depth: int = option(
            1, "Number of hidden layers in the discriminator.", search=[1, 2], minimum=0
        )

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.discriminator = Discriminator(
            self.network.width, self.options.width, self.options.depth
        )

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        source = self.network(batch.source(), Domain.SOURCE)
        target = self.network(batch.target(), Domain.TARGET)
        ramp = batch.scheduled(sigmoid_rampup)
        features = (reverse_gradient(output.features, ramp) for output in (source, target))
        return {
            "classification": cross_entropy(source.logits, batch.labels),
            "domain": self.options.weight * self.discriminator.loss(*features),
        }


@register_method("cdan", version=1)
class ConditionalDann(Method):
    """Condition DANN's discriminator on the predictions, with entropy weighting: CDAN+E (Long et
    al., 2018).

    The entropy weights have no gradient, and the gradient reversal ramps up over the entire run.
    """

    replayable = True
    Options = Dann.Options
    feature_projection: Tensor
    class_projection: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        input_size = self.network.width * setup.classes
        self.uses_random_projection = input_size > MAX_OUTER_PRODUCT_SIZE
        if self.uses_random_projection:
            input_size = PROJECTED_WIDTH
            self.register_buffer("feature_projection", torch.randn(self.network.width, input_size))
            self.register_buffer("class_projection", torch.randn(setup.classes, input_size))
        self.discriminator = Discriminator(input_size, self.options.width, self.options.depth)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        source = self.network(batch.source(), Domain.SOURCE)
        target = self.network(batch.target(), Domain.TARGET)
        ramp = batch.scheduled(sigmoid_rampup)
        features = (
            self.compute_multilinear_map(source, ramp),
            self.compute_multilinear_map(target, ramp),
        )
        weights = torch.cat([certainty_weights(output.logits) for output in (source, target)])
        return {
            "classification": cross_entropy(source.logits, batch.labels),
            "domain": self.options.weight * self.discriminator.loss(*features, weights),
        }

    def compute_multilinear_map(self, output: Output, reversal_scale: float | Tensor) -> Tensor:
        """Return the outer product of features and predictions, or its randomized approximation."""
        features = reverse_gradient(output.features, reversal_scale)
        probabilities = output.logits.detach().softmax(1)
        if not self.uses_random_projection:
            return (probabilities[:, :, None] * features[:, None]).flatten(1)
        projected = (features @ self.feature_projection) * (probabilities @ self.class_projection)
        return projected / math.sqrt(PROJECTED_WIDTH)
