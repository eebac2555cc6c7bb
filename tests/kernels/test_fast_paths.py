"""Optimized layers match plain PyTorch in values and gradients, up to rounding."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import conv2d
from torch.testing import assert_close

from benchmarks import plain
from benchmarks.cases import CASES
from uda_bench.kernels import winograd
from uda_bench.nn import DomainWhitening, accelerate
from uda_bench.training.device import CPU
from uda_bench.training.step_runners import EagerStepRunner


def assert_close_in_norm(actual, expected, tolerance):
    """Compare by norm, since rounding errors scale with the tensor and not with each element."""
    assert actual.shape == expected.shape
    assert (actual.double() - expected.double()).norm() <= tolerance * expected.double().norm()


def compute_value_and_gradients(function, *inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    output = function(*inputs)
    direction = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
    return output, *torch.autograd.grad(output, inputs, direction.to(output.dtype))


@given(
    count=st.integers(1, 5),
    channels=st.tuples(st.integers(1, 9), st.integers(1, 9)),
    size=st.tuples(st.integers(5, 23), st.integers(5, 23)),
    kernel=st.sampled_from([3, 5]),
    padding=st.tuples(st.integers(0, 3), st.integers(0, 3)),
)
def test_winograd_matches_conv2d(count, channels, size, kernel, padding):
    torch.manual_seed(0)
    shapes = (count, channels[1], *size), (*channels, kernel, kernel), channels[:1]
    inputs = [torch.randn(shape) for shape in shapes]
    actual = compute_value_and_gradients(lambda *x: winograd.convolve(*x, padding), *inputs)
    expected = compute_value_and_gradients(
        lambda *x: conv2d(*x, 1, padding), *(x.double() for x in inputs)
    )
    for pair in zip(actual, expected, strict=True):
        assert_close_in_norm(*pair, 5e-5)


def test_winograd_in_uneven_chunks_has_second_derivatives(monkeypatch):
    """Gradient penalties differentiate a gradient."""
    monkeypatch.setattr(winograd, "CHUNK_PIXEL_COUNT", 200)

    def differentiate_penalty(convolve):
        def compute_penalty(images, weight):
            output = convolve(images, weight).tanh().sum()
            return torch.autograd.grad(output, images, create_graph=True)[0].square()

        torch.manual_seed(0)
        return compute_value_and_gradients(
            compute_penalty, torch.randn(7, 4, 8, 8), torch.randn(6, 4, 3, 3) / 6
        )

    actual = differentiate_penalty(
        lambda images, weight: winograd.convolve(images, weight, None, (1, 1))
    )
    for pair in zip(actual, differentiate_penalty(lambda *x: conv2d(*x, padding=1)), strict=True):
        assert_close_in_norm(*pair, 5e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"padding": "same"},
        {"padding": 1, "padding_mode": "reflect"},
        {"stride": 2},
        {"dilation": 2},
        {"groups": 2},
    ],
    ids=str,
)
def test_accelerate_preserves_the_output_of_any_convolution(settings):
    layer, images = nn.Conv2d(48, 48, 3, **settings), torch.randn(4, 48, 12, 12)
    expected = layer(images)
    accelerate(layer)
    assert_close_in_norm(layer(images), expected, 2e-5)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-4), (torch.bfloat16, 2e-2)])
@pytest.mark.parametrize(
    ("channels", "group_size"), [*((48, size) for size in (1, 2, 3, 4, 8, 16)), (192, 4)]
)
def test_whitening_matches_the_reference_layer(channels, group_size, dtype, tolerance):
    torch.manual_seed(0)
    images = torch.randn(9, channels, 7, 5) + torch.randn(9, 1, 7, 5) + 2
    inputs = images.to(dtype), torch.randn(channels), torch.randn(channels)

    def make_functional(layer):
        return lambda x, w, b: torch.func.functional_call(layer, {"weight": w, "bias": b}, x)

    actual = compute_value_and_gradients(
        make_functional(DomainWhitening(channels, group_size)), *inputs
    )
    reference = make_functional(plain.Whitening(channels, group_size))
    for pair in zip(
        actual, compute_value_and_gradients(reference, *(x.double() for x in inputs)), strict=True
    ):
        assert_close_in_norm(*pair, tolerance)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("channels", [32, 256])
def test_whitening_evaluation_in_half_precision_matches_float32(channels, dtype):
    torch.manual_seed(0)
    images = (torch.randn(9, channels, 7, 5) + torch.randn(9, 1, 7, 5) + 2).to(dtype)
    layer = DomainWhitening(channels, momentum=1)
    layer(images)
    assert_close_in_norm(layer.eval()(images), layer(images.float()), 1e-2)


def test_whitening_sums_float16_gradients_without_overflow():
    layer = DomainWhitening(4)
    layer(torch.randn(64, 4, 40, 40).half()).float().sum().backward()
    assert layer.bias.grad.tolist() == [64 * 40 * 40] * 4


@pytest.mark.parametrize("case", [*CASES][:5])
def test_step_matches_the_reference_loss_and_gradients(case, monkeypatch):
    monkeypatch.setattr("uda_bench.methods.dann.sigmoid_rampup", lambda _: 1)
    trainer = replace(CASES[case], batch_size=6).create_trainer()
    actual = trainer.method
    for layer in actual.modules():
        if isinstance(layer, nn.Dropout):
            layer.p = 0
    expected = plain.Method(CASES[case].method, actual.network)
    if case.startswith("dann"):
        expected.discriminator.load_state_dict(actual.discriminator.state_dict())

    batch, reference_batch = (
        trainer.batches.create_batch(0, range(1), EagerStepRunner(CPU)) for _ in range(2)
    )
    actual_loss = sum(actual.losses(batch).values())
    expected_loss = expected.compute_loss(
        reference_batch.source(),
        reference_batch.labels,
        reference_batch.target(),
        reference_batch.target(),
    )
    assert_close(actual_loss, expected_loss, rtol=1e-4, atol=0)

    def compute_gradient(loss, network):
        return torch.cat(
            [gradient.flatten() for gradient in torch.autograd.grad(loss, [*network.parameters()])]
        )

    # Rounding flips a few ReLUs and maxima, each of which changes the gradient discontinuously.
    assert_close_in_norm(
        compute_gradient(actual_loss, actual.network),
        compute_gradient(expected_loss, expected.student),
        2e-2,
    )
