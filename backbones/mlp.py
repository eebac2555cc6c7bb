"""A small head for the cached features of a frozen encoder."""

import math

from torch import nn

from uda_bench import Blueprint, Layers, Network, register_backbone
from uda_bench.nn import DomainBatchNorm, Flatten


@register_backbone("mlp", version=1)
def build_mlp(blueprint: Blueprint) -> Network:
    """Normalization of the flattened input, and one hidden layer. It suits cached features."""
    width = math.prod(blueprint.image_shape)
    input_layers = nn.Sequential(Flatten(), blueprint.normalisation.convolutions(width))
    layers = Layers(blueprint).add(input_layers, width)
    return layers.linear(256, default_norm=DomainBatchNorm).dropout(0.5).classifier()
