"""Methods that minimize a distance between the two domains' distributions.

Sun and Saenko, "Deep CORAL: correlation alignment for deep domain adaptation", 2016.
Long et al., "Learning transferable features with deep adaptation networks", ICML 2015.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, mse_loss

from uda_bench import Batch, Domain, Method, register_method, weight_option


@register_method("coral", version=1)
class DeepCoral(Method):
    """Match the covariances of the two domains' logits (Sun and Saenko, 2016)."""

    replayable = True

    @dataclass(frozen=True)
    class Options:
        weight: float = weight_option(0.1, "Weight of the CORAL loss.")

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        source = self.network(batch.source(), Domain.SOURCE).logits
        target = self.network(batch.target(), Domain.TARGET).logits
        source_loss = cross_entropy(source, batch.labels)
        distance = mse_loss(compute_covariance(source), compute_covariance(target))
        return {"classification": source_loss, "coral": self.options.weight * distance / 4}


@register_method("dan", version=1)
class DeepAdaptationNetwork(Method):
    """Minimize the maximum mean discrepancy (MMD) between the domains' features (Long et al.,
    2015).

    As in the authors' later library, it uses one layer, the quadratic-time estimator, and five
    equally weighted Gaussian kernels. The paper uses several layers and learns the kernel weights.
    """

    replayable = True

    @dataclass(frozen=True)
    class Options:
        weight: float = weight_option(1.0, "Weight of the MMD loss.")

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        source = self.network(batch.source(), Domain.SOURCE)
        target = self.network(batch.target(), Domain.TARGET)
        return {
            "classification": cross_entropy(source.logits, batch.labels),
            "mmd": self.options.weight * compute_squared_mmd(source.features, target.features),
        }


def compute_covariance(samples: Tensor) -> Tensor:
    centered = samples - samples.mean(0)
    return centered.T @ centered / (len(samples) - 1)  # torch.cov would synchronize a GPU.


def compute_squared_mmd(source: Tensor, target: Tensor) -> Tensor:
    """Return the unbiased estimate of MMD^2, with bandwidths around the mean squared distance."""
    batch_size, features = len(source), torch.cat([source, target])
    gram = features @ features.T
    distances = (gram.diag()[:, None] + gram.diag() - 2 * gram).clamp(min=0)
    scaled_distances = distances / (2 * distances.detach().mean() + 1e-12)
    inverse_bandwidths = torch.logspace(-1, 3, 5, base=2, device=features.device)
    kernel = (-scaled_distances * inverse_bandwidths[:, None, None]).exp().sum(0)
    within_domain_sum = (
        kernel[:batch_size, :batch_size].sum()
        + kernel[batch_size:, batch_size:].sum()
        - kernel.diag().sum()
    )
    return (
        within_domain_sum / (batch_size * (batch_size - 1))
        - 2 * kernel[:batch_size, batch_size:].mean()
    )
