"""Learning rate schedules, warmup and drops."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.optim import lr_scheduler

from uda_bench import register_schedule
from uda_bench.config.settings import Settings
from uda_bench.training.optimization import compute_lr_multiplier


def compute_multipliers(steps, step_count=100, **overrides):
    settings = Settings(
        backbone="", augment="", steps=step_count, batch_size=2, learning_rate=1, **overrides
    )
    return [compute_lr_multiplier(settings, step, step_count) for step in steps]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"drops": (0.5, 0.8)}, {0: 1, 49: 1, 50: 0.1, 80: 0.01}),
        ({"schedule": "one-cycle"}, {0: 0.04, 25: 1, 99: 0}),
        ({"schedule": "inverse-decay"}, {0: 1, 10: 2**-0.75, 70: 8**-0.75}),
        ({"schedule": "inverse-decay", "decay_gamma": 2, "decay_power": 2}, {50: 0.25}),
        ({"warmup": 0.03, "drops": (0.5,)}, {0: 0.25, 2: 0.75, 3: 1, 49: 1, 50: 0.1}),
        ({"warmup": 0.001}, {0: 0.5, 1: 1}),
    ],
)
def test_multipliers_match_known_values(settings, expected):
    actual = compute_multipliers(expected, **settings)
    assert actual == pytest.approx([*expected.values()], abs=5e-4)


def test_warmup_and_cosine_match_torch():
    optimizer, expected = torch.optim.SGD([torch.zeros(1)], lr=1), []
    warmup = lr_scheduler.LinearLR(optimizer, start_factor=1 / 11, total_iters=10)
    cosine = lr_scheduler.CosineAnnealingLR(optimizer, T_max=90)
    scheduler = lr_scheduler.SequentialLR(optimizer, [warmup, cosine], milestones=[10])
    for _ in range(100):
        expected += scheduler.get_last_lr()
        optimizer.step(), scheduler.step()
    assert compute_multipliers(range(100), schedule="cosine", warmup=0.1) == pytest.approx(expected)


@given(
    schedule=st.sampled_from(["constant", "cosine", "inverse-decay"]),
    warmup=st.floats(0, 1, exclude_max=True),
    step_count=st.integers(1, 30),
)
def test_every_step_has_multiplier_above_0_and_at_most_1(schedule, warmup, step_count):
    actual = compute_multipliers(range(step_count), step_count, schedule=schedule, warmup=warmup)
    assert 0 < min(actual) <= max(actual) <= 1


def test_plugin_schedule_spans_steps_after_warmup():
    register_schedule("linear")(lambda progress, settings: 1 - progress)
    assert compute_multipliers([20, 60], schedule="linear", warmup=0.2) == [1, 0.5]
