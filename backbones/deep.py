"""A network that trains in half an hour on two cores."""

from uda_bench import Blueprint, Layers, Network, register_backbone
from uda_bench.nn import DomainBatchNorm


@register_backbone("deep", version=1)
def build_deep_network(blueprint: Blueprint) -> Network:
    """`compact` at twice the width, with two convolutions at every resolution but the first."""
    layers, width = Layers(blueprint).conv(32, 3, bias=False, pool=True), 64
    while max(layers.size) > 5 and min(layers.size) > 1:
        layers.conv(width, 3, bias=False).conv(width, 3, bias=False, pool=True)
        width = min(2 * width, 256)
    return layers.flatten().linear(256, default_norm=DomainBatchNorm).dropout(0.25).classifier()
