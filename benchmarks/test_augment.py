"""Time one augmented view of a batch under each scheme, and under plain PyTorch's tfa."""

from types import SimpleNamespace

import pytest
import torch

from benchmarks import plain
from uda_bench.augment import apply
from uda_bench.plugins.registry import AUGMENTATIONS


@pytest.mark.parametrize("scheme", ["plain-tfa", "tfa", "intensity", "strong", "roy"])
@pytest.mark.parametrize("shape", [(256, 1, 28, 28), (128, 3, 40, 40)], ids=str)
def test_view(benchmark, shape, scheme):
    benchmark.group, images = f"augmentation {shape}", torch.randn(shape)
    if scheme == "plain-tfa":
        benchmark(plain.augment_images, images)
    else:
        flags = dict.fromkeys(["mirror_safe", "mixed_polarity", "photos"], False)
        pair = SimpleNamespace(image_shape=shape[1:], **flags)
        benchmark(apply, AUGMENTATIONS[scheme].factory(pair).normal, images, torch.Generator())
