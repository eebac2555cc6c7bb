"""Any timm model (Wightman, 2019), with pretrained weights."""

import torch
from torch import nn

from uda_bench import Blueprint, Layers, Network, register_backbone
from uda_bench.nn import Pretrained, inherit, load_timm

# The stem and the first stage, which are the layers that Roy et al. whiten.
EARLY_STAGE_COUNT = 2


@register_backbone("timm:NAME", version=1)
def build_timm_network(blueprint: Blueprint) -> Network:
    """A pretrained network from timm, such as timm:resnet50.tv_in1k."""
    image_size, pretrained = blueprint.image_shape[1:], blueprint.load_weights
    body = load_timm(blueprint.argument, image_size, blueprint.weights, pretrained=pretrained)
    from timm.models import group_parameters  # After load_timm, which reports import errors.

    width = _measure_feature_width(body, blueprint)
    stages = list(group_parameters(body, body.group_matcher(coarse=True)).values())
    early_names = {name for stage in stages[:EARLY_STAGE_COUNT] for name in stage}
    frozen_stages = stages[: round(blueprint.frozen * len(stages))]
    frozen_names = {name for stage in frozen_stages for name in stage}

    for name, parameter in body.named_parameters():
        parameter.requires_grad_(name not in frozen_names)
    norms = blueprint.normalisation
    for name, module in list(body.named_modules()):
        if isinstance(module, nn.BatchNorm2d) and module.affine:
            create_norm = norms.convolutions if f"{name}.weight" in early_names else norms.deep
            replacement = inherit((create_norm or norms.convolutions)(module.num_features), module)
            replacement.requires_grad_(module.weight.requires_grad)
            # Many of timm's batch norms have dropout and an activation as children.
            body.set_submodule(name, nn.Sequential(replacement, *module.children()))

    statistics = (tuple(body.pretrained_cfg[key]) for key in ("mean", "std"))
    layers = Layers(blueprint).add(Pretrained(body, *statistics), width)
    if blueprint.bottleneck:
        layers.linear(blueprint.bottleneck).dropout()
    return layers.classifier()


def _measure_feature_width(body: nn.Module, blueprint: Blueprint) -> int:
    with torch.no_grad():
        width = body.eval()(torch.zeros(1, 3, *blueprint.image_shape[1:])).shape[1]
    body.train()
    return width
