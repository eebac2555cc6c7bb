"""The training step in plain PyTorch: float32, stock layers, autograd and the default layout.

It is the baseline of the benchmarks, and the reference for tests of the optimized kernels.
"""

from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional

from uda_bench import Network
from uda_bench.nn import DomainBatchNorm, DomainWhitening, Flatten


class Whitening(nn.Module):
    def __init__(self, channels: int, group_size: int = 4, eps: float = 1e-3) -> None:
        super().__init__()
        self.group_size, self.eps = group_size, eps
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor) -> Tensor:
        by_channel = x.transpose(0, 1)
        groups = by_channel.reshape(len(by_channel) // self.group_size, self.group_size, -1)
        centered = groups - groups.mean(2, keepdim=True)
        covariance = centered @ centered.mT / (centered.shape[2] - 1)
        identity = torch.eye(self.group_size, dtype=x.dtype, device=x.device)
        factor = torch.linalg.cholesky(covariance.lerp(identity, self.eps))
        whitened = (factor.inverse() @ centered).view(by_channel.shape).transpose(0, 1)
        return whitened * self.weight[:, None, None] + self.bias[:, None, None]


def augment_images(images: Tensor) -> Tensor:
    """Apply the tfa scheme: a random affine warp and Gaussian noise."""
    count, _, _, width = images.shape
    matrices = torch.eye(2, 3) + 0.1 * torch.randn(count, 2, 3)
    matrices[:, :, 2].uniform_(-4 / width, 4 / width)
    grid = functional.affine_grid(matrices, [*images.shape], align_corners=False)
    warped = functional.grid_sample(images, grid, align_corners=False)
    return warped + 0.1 * torch.randn_like(warped)


def copy_to_plain_layers(network: Network) -> nn.Sequential:
    """Copy `network` and its weights into torch.nn layers, keeping pooling before each ReLU."""
    layers: list[nn.Module] = []
    is_flat = False
    for layer in deepcopy([*network.encoder.children(), *network.head.children()]):
        is_flat |= isinstance(layer, nn.Linear)
        layers.append(_convert_layer(layer, is_flat))
    plain_network = nn.Sequential(nn.Sequential(*layers[:-2]), nn.Sequential(*layers[-2:]))
    for parameter, plain_parameter in zip(
        network.parameters(), plain_network.parameters(), strict=True
    ):
        plain_parameter.data = parameter.detach().clone(memory_format=torch.contiguous_format)
    return plain_network


def _convert_layer(layer: nn.Module, is_flat: bool) -> nn.Module:
    match layer:
        case nn.Conv2d(in_channels=in_channels, out_channels=out_channels, kernel_size=kernel_size):
            has_bias = layer.bias is not None
            return nn.Conv2d(
                in_channels, out_channels, kernel_size, 1, layer.padding, bias=has_bias
            )
        case nn.Dropout(p=probability):
            return nn.Dropout(probability)
        case DomainBatchNorm(weight=weight):
            return (nn.BatchNorm1d if is_flat else nn.BatchNorm2d)(len(weight))
        case DomainWhitening(weight=weight, group_size=group_size):
            return Whitening(len(weight), group_size)
    assert isinstance(layer, Flatten) or not [*layer.buffers()]
    return layer


class Method(nn.Module):
    """One of se, dwt, dwt-mec and dann with its paper's options, as a standalone script."""

    def __init__(self, name: str, network: Network) -> None:
        super().__init__()
        self.name, self.student = name, copy_to_plain_layers(network)
        if name == "se":
            self.teacher = deepcopy(self.student).requires_grad_(False)
        if name == "dann":
            self.discriminator = nn.Sequential(
                nn.Linear(network.width, 100), nn.ReLU(), nn.Linear(100, 1)
            )
        self.optimizer = torch.optim.Adam(self.parameters())

    def compute_loss(
        self, source: Tensor, labels: Tensor, target: Tensor, second_view: Tensor
    ) -> Tensor:
        encoder, head = self.student
        features = encoder(source)
        source_loss = functional.cross_entropy(head(features), labels)
        if self.name == "se":
            student, teacher = self.student(target).softmax(1), self.teacher(second_view).softmax(1)
            confidence_mask = teacher.amax(1, keepdim=True) > 0.96837722
            return source_loss + 3 * (confidence_mask * (student - teacher) ** 2).mean()
        if self.name == "dwt":
            log_probabilities = self.student(target).log_softmax(1)
            return source_loss - 0.1 * (log_probabilities.exp() * log_probabilities).sum(1).mean()
        if self.name == "dwt-mec":
            first, second = self.student(torch.cat([target, second_view])).log_softmax(1).chunk(2)
            return source_loss - 0.1 * ((first + second) / 2).amax(1).mean()
        domain_features = torch.cat([features, encoder(target)])
        domain_features.register_hook(torch.neg)
        is_source = (torch.arange(len(domain_features)) < len(source)).float()[:, None]
        return source_loss + functional.binary_cross_entropy_with_logits(
            self.discriminator(domain_features), is_source
        )

    def run_step(self, source: Tensor, labels: Tensor, target: Tensor, is_augmented: bool) -> None:
        create_view = augment_images if is_augmented else torch.clone
        second_view = create_view(target) if self.name in ("se", "dwt-mec") else target
        self.optimizer.zero_grad()
        self.compute_loss(create_view(source), labels, create_view(target), second_view).backward()
        self.optimizer.step()
        if self.name == "se":
            pairs = zip(self.teacher.parameters(), self.student.parameters(), strict=True)
            for average, weight in pairs:
                average.lerp_(weight.detach(), 0.01)
