"""Muon, against torch's implementation and against its mathematical properties."""

from copy import deepcopy

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from tests.support.training import (
    create_trainer,
    serialize_weights,
    train_to_end,
    train_with_resumes,
)
from uda_bench.optim.muon import NEWTON_SCHULZ_ITERATIONS, orthogonalize
from uda_bench.optim.optimizers import Muon, ParameterGroup


def test_large_matrices_match_torch_muon_and_other_parameters_match_adam():
    layers = nn.Conv2d(3, 16, 3), nn.Conv2d(16, 64, 3), nn.Linear(64, 96), nn.Linear(96, 10)
    model = nn.ModuleList(layers).to(memory_format=torch.channels_last)
    parameters, initial = dict(model.named_parameters()), deepcopy(model.state_dict())
    flattened = {
        name: nn.Parameter(value.reshape(len(value), -1).clone()) for name, value in initial.items()
    }
    muon_names = "1.weight", "2.weight"
    references = (
        torch.optim.Muon(
            [flattened[name] for name in muon_names],
            lr=0.01,
            weight_decay=1,
            momentum=0.9,
            ns_steps=NEWTON_SCHULZ_ITERATIONS,
            adjust_lr_fn="match_rms_adamw",
        ),
        torch.optim.Adam([flattened[name] for name in flattened if name not in muon_names], 0.01),
    )
    optimizer = Muon(ParameterGroup([*parameters.values()], 0.02, momentum=0.9, weight_decay=1))
    for _ in range(4):
        for name, parameter in parameters.items():
            parameter.grad = torch.randn_like(parameter)
            flattened[name].grad = parameter.grad.reshape(flattened[name].shape).clone()
        optimizer.step(lr_multiplier=0.5)
        for reference in references:
            reference.step()
    for name, parameter in parameters.items():
        actual = parameter - initial[name]
        expected = flattened[name].view(parameter.shape) - initial[name]
        tolerance = 0.03 if name in muon_names else 1e-4  # torch orthogonalizes in bfloat16.
        assert (actual - expected).norm() < tolerance * expected.norm()


@given(st.integers(1, 80), st.integers(1, 80), st.integers(-4, 4), st.integers(0, 99))
def test_orthogonalize_keeps_singular_vectors_and_bounds_values(rows, columns, exponent, seed):
    matrix = torch.randn(rows, columns, generator=torch.Generator().manual_seed(seed)).double()
    left, singular_values, right = torch.linalg.svd(matrix, full_matrices=False)
    actual = left.T @ orthogonalize(matrix * 10.0**exponent) @ right.T
    assert_close(actual, actual.diag().diag())
    assert actual.max() < 1.21
    assert (actual.diag() >= (singular_values / matrix.norm()).clamp(max=0.68)).all()


def test_zero_gradient_gives_zero_step():
    assert not orthogonalize(torch.zeros(64, 64)).any()


def test_muon_resumes_exactly():
    settings = {"optimiser": "muon", "backbone": "deep", "weight_decay": 0.2}
    actual = train_with_resumes("consensus-teacher", **settings)
    expected = train_to_end(create_trainer("consensus-teacher", **settings))
    assert serialize_weights(actual) == serialize_weights(expected)
    buffers = [key.split("/")[1] for key in actual.state_dict() if key.startswith("optimiser/")]
    # Muon updates two convolutions and the hidden layer, and keeps no second moment for them.
    assert buffers.count("mean") - buffers.count("square") == 3
