"""A pretrained network that maps images to fixed feature vectors."""

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, normalize

from uda_bench.nn.timm_models import load_timm


class FrozenEncoder(nn.Module):
    """A timm model in evaluation mode, whose input is standardized by `statistics`.

    Images are resized to `input_size`. The output is (count, width, 1, 1), so that it can stand
    for a batch of images, and each vector has a root mean square of 1.
    """

    def __init__(self, name: str, input_size: tuple[int, int], weights: str | None = None) -> None:
        super().__init__()
        self.body, self.input_size = load_timm(name, input_size, weights), input_size
        self.statistics = tuple(tuple(self.body.pretrained_cfg[key]) for key in ("mean", "std"))
        self.revision: str | None = getattr(self.body, "hub_revision", None)
        self.eval().requires_grad_(False)
        self.width: int = self.body(torch.zeros(1, 3, *input_size)).shape[1]

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[2:] != self.input_size:
            images = interpolate(images, self.input_size, mode="bilinear")
        return (normalize(self.body(images)) * self.width**0.5)[:, :, None, None]
