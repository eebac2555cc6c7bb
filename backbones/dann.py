"""Tables 2, 3 and 5 of the supplement to Roy et al. (2019), which follow Ganin et al. (2016)."""

from uda_bench import Blueprint, Layers, Network, register_backbone


@register_backbone("dann", version=1)
def build_dann_network(blueprint: Blueprint) -> Network:
    """The DANN-style networks of Roy et al. (2019) for images of 28, 32 and 40 pixels."""
    layers = Layers(blueprint)
    if blueprint.side <= 28:
        layers.conv(32, 5).pool().conv(48, 5).pool()
        layers.flatten().linear(100).linear(100)
    elif blueprint.side <= 32:
        layers.conv(64, 5).pool(3).conv(64, 5).pool(3).conv(128, 5)
        layers.flatten().linear(3072).dropout().linear(2048).dropout()
    else:
        layers.conv(96, 5).pool().conv(144, 3).pool().conv(256, 5).pool()
        layers.flatten().linear(512).dropout()
    return layers.classifier()
