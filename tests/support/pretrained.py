"""A tiny pretrained network, and a fixture that trains it on generated photos."""

import pytest
import timm
import torch
from safetensors.torch import save_file
from torch import nn

from tests.support.images import write_class_directories


def create_pretrained_weights(name, **keywords):
    """Save the timm model `name` with non-default batch norm state. Return it and the file name."""
    torch.manual_seed(123)
    model = timm.create_model(name, **keywords)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
            nn.init.uniform_(layer.weight, 0.5, 1.5), nn.init.normal_(layer.bias, std=0.2)
    model(torch.randn(8, *model.pretrained_cfg["input_size"]))
    save_file(model.state_dict(), f"{name}.safetensors")
    return model, f"{name}.safetensors"


@pytest.fixture
def photos(run):
    """A function that runs a method on generated photos with a tiny pretrained backbone."""
    write_class_directories("source", size=(70, 90), suffix="jpg")
    write_class_directories("target", size=(100, 80), seed=1)

    def run_on_photos(method="dwt-mec", pair=None, name="test_resnet", **keywords):
        directories = {} if pair else {"source": "source", "target": "target"}
        defaults = {"backbone": f"timm:{name}", "image_size": 64, "batch_size": 4}
        if "weights" not in keywords:
            keywords["weights"] = create_pretrained_weights(name)[1]
        return run(method, pair, **directories | defaults | keywords)

    return run_on_photos
