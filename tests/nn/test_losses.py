import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from torch.nn.functional import cross_entropy

from uda_bench.nn import class_balance, consistency, entropy, gaussian_rampup, min_entropy_consensus

PROBABILITIES = torch.tensor([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])
logits = arrays("float32", (4, 5), elements=st.floats(-1e4, 1e4, width=32)).map(torch.tensor)


def test_self_ensembling_losses_match_reference_values():
    teacher = torch.tensor([[0.98, 0.01, 0.01], [0.2, 0.7, 0.1]])
    assert consistency(PROBABILITIES, teacher, torch.tensor([1.0, 0.0])) == pytest.approx(
        0.0204333, abs=1e-7
    )
    assert class_balance(PROBABILITIES) == pytest.approx(1.936990, abs=1e-6)
    assert class_balance(torch.full((4, 10), 0.1)) == pytest.approx(3.2508, abs=1e-4)


def test_dwt_losses_match_reference_values():
    second_view = torch.tensor([[0.5, 0.4, 0.1], [0.2, 0.7, 0.1]])
    assert min_entropy_consensus(PROBABILITIES.log(), second_view.log()) == pytest.approx(
        0.652617, abs=1e-6
    )
    assert entropy(PROBABILITIES.log()) == pytest.approx(0.849882, abs=1e-6)


def test_gaussian_rampup_matches_reference_values():
    values = [gaussian_rampup(epoch, 80) for epoch in (0, 40, 80, 299)]
    assert values == pytest.approx([math.exp(-5), math.exp(-1.25), 1, 1])


@given(logits, logits)
def test_losses_and_gradients_are_finite(first_logits, second_logits):
    first_logits.requires_grad_()
    p, q = first_logits.softmax(1), second_logits.softmax(1)
    empty_mask = torch.zeros(4)
    assert consistency(p, q, empty_mask) == 0
    total = (
        entropy(first_logits)
        + min_entropy_consensus(first_logits, second_logits)
        + class_balance(p)
        + consistency(p, q)
    )
    assert total.isfinite()
    assert torch.autograd.grad(total, first_logits)[0].isfinite().all()


@given(logits, logits)
def test_consensus_is_cross_entropy_against_the_joint_class(first_logits, second_logits):
    joint = (first_logits.log_softmax(1) + second_logits.log_softmax(1)).argmax(1)
    expected = (cross_entropy(first_logits, joint) + cross_entropy(second_logits, joint)) / 2
    torch.testing.assert_close(min_entropy_consensus(first_logits, second_logits), expected)
