import pytest
import torch
from torch import nn

from uda_bench import Blueprint, Domain, Layers, Normalisation, UserError
from uda_bench.nn import DomainBatchNorm, DomainWhitening
from uda_bench.plugins.registry import BACKBONES

SHAPES = [(1, 16, 16), (1, 28, 28), (3, 32, 32), (3, 40, 40)]
WHITENING = Normalisation(DomainWhitening, DomainBatchNorm, DomainBatchNorm)


def build_network(name, shape, classes=10, normalisation=None):
    return BACKBONES[name].factory(Blueprint(shape, classes, normalisation or Normalisation()))


@pytest.mark.parametrize(
    ("shape", "classes", "parameters"),
    [
        ((1, 28, 28), 10, 321_546),
        ((3, 32, 32), 10, 3_123_850),
        ((3, 32, 32), 9, 3_123_721),
        ((3, 40, 40), 43, 4_338_283),
    ],
)
def test_french_parameter_counts(shape, classes, parameters):
    assert (
        sum(parameter.numel() for parameter in build_network("french", shape, classes).parameters())
        == parameters
    )


@pytest.mark.parametrize(
    ("shape", "dropout_count"), [(SHAPES[1], 1), (SHAPES[2], 2), (SHAPES[3], 3)]
)
def test_french_dropout_count_matches_the_paper(shape, dropout_count):
    assert (
        sum(isinstance(module, nn.Dropout) for module in build_network("french", shape).modules())
        == dropout_count
    )


@pytest.mark.parametrize(
    ("shape", "widths"),
    [(SHAPES[1], [2352, 100, 100]), (SHAPES[2], [6272, 3072, 2048]), (SHAPES[3], [6400, 512])],
)
def test_dann_linear_layers(shape, widths):
    layers = build_network("dann", shape).modules()
    assert [module.in_features for module in layers if isinstance(module, nn.Linear)] == widths


@pytest.mark.parametrize("normalisation", [Normalisation(), WHITENING])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", [name for name in BACKBONES.all() if ":" not in name])
def test_every_backbone_supports_every_shape_and_normalization(name, shape, normalisation):
    network = build_network(name, shape, 7, normalisation)
    features, logits = network(torch.randn(2, *shape), Domain.TARGET)
    assert (features.shape, logits.shape) == ((2, network.width), (2, 7))
    logits.square().sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())
    assert isinstance(network.head[-1], DomainBatchNorm) == (normalisation is WHITENING)


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 8, 8), (3, 5, 90), (3, 97, 61), (3, 224, 224)])
def test_compact_supports_any_size_with_bounded_parameter_count(shape):
    network = build_network("compact", shape)
    assert network(torch.randn(2, *shape), Domain.SOURCE).logits.shape == (2, 10)
    assert sum(parameter.numel() for parameter in network.parameters()) < 2e6


def test_too_small_images_are_refused():
    with pytest.raises(UserError, match="8x8 are too small"):
        build_network("french", (1, 8, 8))


def test_pooling_before_relu_equals_pooling_after_relu():
    encoder = (
        Layers(Blueprint((3, 8, 8), 2, Normalisation())).conv(4, 3).pool().classifier().encoder
    )
    x = torch.randn(2, 3, 8, 8)
    assert torch.equal(encoder(x), nn.functional.max_pool2d(encoder[:2](x).relu(), 2))
