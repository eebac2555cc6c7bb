"""The architectures in Tables 6 to 8 of French et al. (2018)."""

from uda_bench import Blueprint, Layers, Network, register_backbone


@register_backbone("french", version=1)
def build_french_network(blueprint: Blueprint) -> Network:
    """French et al.'s (2018) networks for images of 28, 32 and 40 pixels."""
    layers = Layers(blueprint)
    if blueprint.side <= 28:
        layers.conv(32, 5, pad=False).pool()
        layers.conv(64, 3, pad=False).conv(64, 3, pad=False).pool()
        layers.flatten().dropout().linear(256)
    elif blueprint.side <= 32:
        for width in (128, 256):
            layers.conv(width, 3).conv(width, 3).conv(width, 3).pool().dropout()
        layers.conv(512, 3, pad=False).conv(256, 1).conv(128, 1).average()
    else:
        for width in (96, 192, 384):
            layers.conv(width, 3).conv(width, 3).conv(width, 3).pool().dropout()
        layers.average()
    return layers.classifier()
