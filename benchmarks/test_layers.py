"""Time whitening's forward and backward pass against the plain layer and batch norm."""

import pytest
import torch
from torch import nn

from benchmarks import plain
from benchmarks.test_steps import PRECISIONS
from uda_bench.nn import DomainWhitening

LAYERS = {"whitening": DomainWhitening, "batch-norm": nn.BatchNorm2d}


def create_forward_backward(layer, x):
    gradient = torch.randn_like(x.requires_grad_())
    return lambda: torch.autograd.grad(layer(x), [x, *layer.parameters()], gradient)


@pytest.mark.parametrize("shape", [(64, 96, 40, 40), (18, 256, 56, 56), (32, 32, 28, 28)], ids=str)
class TestNormalization:
    def test_plain(self, benchmark, shape):
        benchmark.group = f"whitening {shape}"
        benchmark(create_forward_backward(plain.Whitening(shape[1]), torch.randn(shape)))

    @pytest.mark.parametrize("precision", PRECISIONS)
    @pytest.mark.parametrize("layer", LAYERS)
    def test_channels_last(self, benchmark, shape, layer, precision):
        benchmark.group = f"whitening {shape}"
        x = torch.randn(shape).to(getattr(torch, precision), memory_format=torch.channels_last)
        benchmark(create_forward_backward(LAYERS[layer](shape[1]), x))
