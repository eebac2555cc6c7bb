"""The contract for backbones: a function from a `Blueprint` to a `Network`."""

import math
from dataclasses import dataclass
from typing import Self

from torch import nn

from uda_bench.nn import Flatten, GlobalAveragePool, Network, Normalisation
from uda_bench.nn.network import NormFactory
from uda_bench.utils.errors import UserError


@dataclass(frozen=True)
class Blueprint:
    """A backbone's input shape, class count, normalization factories and settings."""

    image_shape: tuple[int, int, int]  # Channels, height, width.
    classes: int
    normalisation: Normalisation
    argument: str = ""  # The text after the colon in a name such as timm:resnet50.
    # The protocol's settings for a pretrained network.
    frozen: float = 0.0
    bottleneck: int = 0
    weights: str | None = None
    # False if the weights of a finished run will replace the pretrained weights.
    load_weights: bool = True

    @property
    def side(self) -> int:
        return min(self.image_shape[1:])


class Layers:
    """Builds a plain convolutional network, tracking shapes and filling normalization slots."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint = blueprint
        self.width, *self.size = blueprint.image_shape
        self._layers: list[nn.Module] = []

    def add(self, body: nn.Module, width: int) -> Self:
        """Append the module `body`, which outputs `width` features."""
        self._layers.append(body)
        self.width, self.size = width, []
        return self

    def conv(
        self, width: int, kernel: int, *, pad: bool = True, bias: bool = True, pool: bool = False
    ) -> Self:
        """Append a convolution, max pooling if `pool` is set, normalization and ReLU."""
        padding = kernel // 2 if pad else 0
        self._update_map_size(kernel - 2 * padding, stride=1)
        convolution = nn.Conv2d(self.width, width, kernel, padding=padding, bias=bias)
        self._layers.append(convolution)
        if pool:
            self.pool()
        return self._append_norm_and_relu(self.blueprint.normalisation.convolutions, width)

    def pool(self, kernel: int = 2) -> Self:
        """Append max pooling with stride 2."""
        self._update_map_size(kernel, stride=2)
        # Max pooling commutes with ReLU, and pooling first reduces the ReLU's input by 4.
        follows_relu = bool(self._layers) and isinstance(self._layers[-1], nn.ReLU)
        self._layers.insert(len(self._layers) - follows_relu, nn.MaxPool2d(kernel, 2))
        return self

    def dropout(self, probability: float = 0.5) -> Self:
        self._layers.append(nn.Dropout(probability))
        return self

    def flatten(self) -> Self:
        self._layers.append(Flatten())
        self.width, self.size = self.width * math.prod(self.size), []
        return self

    def average(self) -> Self:
        """Append global average pooling."""
        self._layers.append(GlobalAveragePool())
        self.size = []
        return self

    def linear(self, width: int, *, default_norm: NormFactory | None = None) -> Self:
        """Append a hidden linear layer, its normalization slot and ReLU."""
        norm = self.blueprint.normalisation.hidden or default_norm
        self._layers.append(nn.Linear(self.width, width))
        return self._append_norm_and_relu(norm, width)

    def classifier(self) -> Network:
        """Return the network, with a linear head and the normalization slot of the logits."""
        classes, norm = self.blueprint.classes, self.blueprint.normalisation.logits
        head = nn.Sequential(nn.Linear(self.width, classes), _create_norm_layer(norm, classes))
        return Network(nn.Sequential(*self._layers), head, self.width)

    def _append_norm_and_relu(self, norm: NormFactory | None, width: int) -> Self:
        self._layers += [_create_norm_layer(norm, width), nn.ReLU()]
        self.width = width
        return self

    def _update_map_size(self, kernel: int, stride: int) -> None:
        self.size = [(side - kernel) // stride + 1 for side in self.size]
        if min(self.size) < 1:
            _, height, width = self.blueprint.image_shape
            raise UserError(
                f"Images of {height}x{width} are too small for this backbone. "
                "Try --backbone compact."
            )


def _create_norm_layer(norm: NormFactory | None, width: int) -> nn.Module:
    # An empty slot keeps its index, so state-dict keys are the same for every method.
    return norm(width) if norm else nn.Identity()
