import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from uda_bench import UserError
from uda_bench.nn import (
    Domain,
    DomainBatchNorm,
    DomainWhitening,
    WeightAverage,
    select_domain,
)
from uda_bench.nn.layers import Dropout


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.manual_seed(0)


def sample_correlated_features(count, channels, *size):
    mixing = torch.eye(channels) + 0.5 * torch.randn(channels, channels) / channels**0.5
    return (3 * torch.randn(count, *size, channels) @ mixing + 5).movedim(-1, 1)


def split_groups(x, group_size):
    return x.transpose(0, 1).reshape(x.shape[1] // group_size, group_size, -1)


def compute_reference_whitening(x, layer):
    """Whiten `x` by the formulas in the supplement of Roy et al., differentiated by autograd."""
    rows = split_groups(x, layer.group_size)
    rows = rows - rows.mean(2, keepdim=True)
    covariance = rows @ rows.mT / (rows.shape[2] - 1)
    shrunk = 0.999 * covariance + 0.001 * torch.eye(layer.group_size, dtype=x.dtype)
    whitened = (torch.linalg.inv(torch.linalg.cholesky(shrunk)) @ rows).flatten(0, 1)
    whitened = whitened * layer.weight[:, None] + layer.bias[:, None]
    return whitened.view(x.transpose(0, 1).shape).transpose(0, 1)


@pytest.mark.parametrize("group_size", [1, 2, 4, 8, 16, 48])
def test_whitening_gives_identity_covariance_in_each_group(group_size):
    whitened = DomainWhitening(48, group_size)(sample_correlated_features(32, 48, 6, 6))
    for group in split_groups(whitened, group_size):
        assert_close(group.mean(1), torch.zeros(group_size), atol=1e-4, rtol=0)
        assert_close(torch.atleast_2d(group.cov()), torch.eye(group_size), atol=5e-3, rtol=0)


@pytest.mark.parametrize("training", [True, False])
def test_whitening_passes_a_float64_gradient_check(training):
    layer = DomainWhitening(8).double().train(training)
    inputs = (
        sample_correlated_features(3, 8, 2, 2).double(),
        *torch.randn(2, 8, dtype=torch.float64),
    )

    def forward(x, weight, bias):
        return torch.func.functional_call(layer, {"weight": weight, "bias": bias}, x)

    assert torch.autograd.gradcheck(forward, [x.clone().requires_grad_() for x in inputs])


@given(
    group_size=st.sampled_from([1, 2, 3, 4, 8, 16, 32]),
    groups=st.integers(1, 9),
    size=st.sampled_from([(), (3,), (2, 5)]),
    contiguous=st.booleans(),
)
def test_whitening_matches_the_reference_formulas(group_size, groups, size, contiguous):
    layer = DomainWhitening(group_size * groups, group_size).double()
    for parameter in layer.parameters():
        nn.init.normal_(parameter)
    x = sample_correlated_features(50, group_size * groups, *size).double()
    x = (x.contiguous() if contiguous else x).requires_grad_()
    actual, expected, output_gradient = (
        layer(x),
        compute_reference_whitening(x, layer),
        torch.randn_like(x),
    )
    assert_close(actual, expected)
    inputs = [x, *layer.parameters()]
    assert_close(*(torch.autograd.grad(y, inputs, output_gradient) for y in (actual, expected)))


def set_constant_channel(x):
    x[:, 1] = 7


def duplicate_channel(x):
    x[:, 1] = x[:, 0]


def add_large_offset(x):
    x += 1e4


def set_large_collinear_channels(x):
    x.copy_(x[:, :1] * 1e4 * torch.rand(1, x.shape[1], 1, 1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("group_size", [4, 16])
@pytest.mark.parametrize("shape", [(64, 32, 20, 20), (2, 32, 1, 1), (1, 32, 1, 1)])
@pytest.mark.parametrize(
    "make_ill_conditioned",
    [set_constant_channel, duplicate_channel, add_large_offset, set_large_collinear_channels],
)
def test_whitening_stays_finite(make_ill_conditioned, shape, group_size, dtype):
    x = torch.randn(shape)
    make_ill_conditioned(x)
    x, layer = x.to(dtype).requires_grad_(), DomainWhitening(32, group_size)
    with torch.autocast("cpu", enabled=dtype is torch.bfloat16):
        whitened = layer(x)
    whitened.backward(torch.randn_like(whitened))
    assert whitened.dtype == dtype
    assert whitened.abs().max() < 20
    assert all(tensor.isfinite().all() for tensor in (x.grad, layer.weight.grad, layer.eval()(x)))


def test_whitening_keeps_unshrunk_running_statistics_for_each_domain():
    layer, x = DomainWhitening(4), sample_correlated_features(16, 4, 3, 3)
    select_domain(layer, Domain.TARGET)
    layer(x)
    [rows] = split_groups(x, 4)
    assert_close(layer.running_mean, torch.stack([torch.zeros(4), 0.1 * rows.mean(1)]))
    assert_close(layer.running_covariance[Domain.SOURCE, 0], torch.eye(4))
    assert_close(layer.running_covariance[Domain.TARGET, 0], 0.9 * torch.eye(4) + 0.1 * rows.cov())


def test_whitening_evaluates_with_its_running_statistics():
    layer, x = DomainWhitening(8, momentum=1), sample_correlated_features(16, 8, 3, 3)
    assert_close(layer.eval()(x), x, rtol=1e-4, atol=1e-4)
    trained = layer.train()(x)
    assert_close(layer.eval()(x[:1]), trained[:1])


def test_group_size_is_capped_and_must_divide():
    assert DomainWhitening(3, group_size=4).group_size == 3
    with pytest.raises(UserError, match="32 does not divide a layer's 48"):
        DomainWhitening(48, group_size=32)


def test_domain_batch_norm_matches_one_torch_layer_per_domain():
    layer, references = DomainBatchNorm(4), [nn.BatchNorm2d(4) for _ in Domain]
    for training in (True, False):
        for domain in Domain:
            x = sample_correlated_features(8, 4, 3, 3) * (1 + domain)
            select_domain(layer, domain)
            assert_close(layer.train(training)(x), references[domain].train(training)(x))


@pytest.mark.parametrize("probability", [0, 0.1, 0.25, 0.5])
@pytest.mark.parametrize("shape", [(999, 101), (33, 31, 10, 10)])
def test_dropout_zeroes_the_expected_fraction_and_preserves_the_mean(probability, shape):
    layer, x = Dropout(probability), torch.ones(shape)
    output = layer(x)
    assert (output == 0).float().mean() == pytest.approx(probability, abs=0.006)
    assert output.max() == pytest.approx(1 / (1 - probability))
    assert torch.equal(layer.eval()(x), x)


def test_weight_average_updates_parameters_but_not_buffers():
    student = nn.BatchNorm1d(2)
    teacher = WeightAverage(student, decay=0.99)
    nn.init.constant_(student.weight, 2)
    student.running_mean += 1
    teacher.follow(student)
    assert_close(teacher.model.weight, torch.full([2], 1.01))
    assert_close(teacher.model.running_mean, torch.zeros(2))
    assert not teacher(torch.randn(3, 2)).requires_grad
