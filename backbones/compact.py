"""A network that trains in about a minute on a laptop's CPU."""

from uda_bench import Blueprint, Layers, Network, register_backbone
from uda_bench.nn import DomainBatchNorm


@register_backbone("compact", version=1)
def build_compact_network(blueprint: Blueprint) -> Network:
    """A small, fast network whose depth depends on the image size."""
    layers, width = Layers(blueprint), 16
    while max(layers.size) > 5 and min(layers.size) > 1:
        layers.conv(width, 3, bias=False).pool()
        width = min(2 * width, 128)
    if layers.width == blueprint.image_shape[0]:  # No convolution yet, and methods need its norm.
        layers.conv(width, 3, bias=False)
    return layers.flatten().linear(256, default_norm=DomainBatchNorm).dropout(0.25).classifier()
