"""Control the running statistics of a model's normalization layers."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from uda_bench.nn.domain import Domain, DomainLayer


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Enter evaluation mode without gradients, and restore each module's mode on exit."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode


@contextmanager
def running_statistics(model: nn.Module, momentum: float) -> Iterator[None]:
    """Temporarily set the `momentum` of every `DomainLayer`. 0 freezes the running statistics."""
    original_momenta = {layer: layer.momentum for layer in _find_domain_layers(model)}
    for layer in original_momenta:
        layer.momentum = momentum
    try:
        yield
    finally:
        for layer in original_momenta:
            layer.momentum = original_momenta[layer]


def estimate_statistics(
    network: nn.Module,
    batches: Iterable[Tensor],
    domain: Domain,
    forward: Callable[[Tensor, Domain], object] | None = None,
) -> None:
    """Replace the running statistics of `domain` by their mean over `batches`, without dropout.

    If `forward` is given, it is called instead of `network`.
    """
    with evaluating(network):
        for layer in _find_domain_layers(network):
            layer.training = True
        image_count = 0
        for images in batches:
            image_count += len(images)
            with running_statistics(network, momentum=len(images) / image_count):
                (forward or network)(images, domain)


def _find_domain_layers(model: nn.Module) -> list[DomainLayer]:
    return [module for module in model.modules() if isinstance(module, DomainLayer)]
