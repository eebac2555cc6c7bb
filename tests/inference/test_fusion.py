"""Fusing normalization layers keeps every output."""

from pathlib import Path

import pytest
import torch
from torch import nn

import uda_bench
from tests.support.images import run_custom_pair, write_source_and_target
from uda_bench import Domain
from uda_bench.inference.export import Classifier
from uda_bench.inference.fusion import fuse_normalization
from uda_bench.inference.predictor import Predictor
from uda_bench.nn import DomainBatchNorm, DomainWhitening
from uda_bench.plugins.registry import METHODS


@pytest.fixture(autouse=True)
def image_directories(isolated):
    write_source_and_target()


@pytest.mark.parametrize("method", METHODS.all())
def test_every_method_predicts_and_fuses(method):
    record = run_custom_pair(method, batch_size=4)
    test = Path(record.run_dir, "test-images.csv")
    assert uda_bench.predict(record.run_dir, test).attrs["accuracy"] == record.accuracy
    predictor = Predictor(Path(record.run_dir), uda_bench.DataStore(), torch.device("cpu"))
    model, images = Classifier(predictor).eval(), torch.randn(3, 3, 20, 20)
    expected = model.classify_inputs(images)
    fuse_normalization(model.method, lambda: model.classify_inputs(images.clone().requires_grad_()))
    torch.testing.assert_close(model.classify_inputs(images), expected, atol=1e-4, rtol=0)
    assert not any(
        isinstance(module, DomainBatchNorm | DomainWhitening) for module in model.modules()
    )


def test_a_convolution_with_a_residual_consumer_is_not_fused():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.convolution, self.norm = nn.Conv2d(3, 4, 1), DomainWhitening(4)

        def forward(self, x):
            x = self.convolution(x)
            return x + self.norm(x)

    block, images = Block(), torch.randn(4, 3, 5, 5)
    block.norm.domain = Domain.TARGET
    block(3 * images + 1)
    expected = block.eval()(images)
    fuse_normalization(block, lambda: block(images))
    assert not isinstance(block.norm, DomainWhitening)
    torch.testing.assert_close(block(images), expected)
