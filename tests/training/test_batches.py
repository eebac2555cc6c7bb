"""Sampling, views, and the data that a method can reach."""

import gc
import types
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from tests.support.training import create_trainer, plan_toy_run, serialize_weights, train_to_end
from uda_bench import Batch, Dataset, Pair, Record, Scheme, Split, UserError, register_augmentation
from uda_bench.augment import Noise, PixelTransform, apply
from uda_bench.data.loader import Preprocessor
from uda_bench.data.pair import Subset
from uda_bench.data.sampler import InfiniteSampler
from uda_bench.plugins.registry import METHODS
from uda_bench.testing.contract import MethodFixture
from uda_bench.training.device import CPU
from uda_bench.training.step_runners import EagerStepRunner
from uda_bench.training.trainer import Trainer


def create_batch(trainer, step=0, stage_steps=range(8)):
    return trainer.batches.create_batch(step, stage_steps, EagerStepRunner(CPU, step))


@given(size=st.integers(1, 20), batch_size=st.integers(1, 50))
def test_sampler_visits_each_index_once_per_epoch_from_any_start(size, batch_size):
    indices = 3 * torch.arange(size)
    sampler = InfiniteSampler(indices, 0)
    batches = [sampler.get_indices(step * batch_size, batch_size) for step in range(size)]
    for epoch in torch.cat(batches).view(batch_size, size):
        assert torch.equal(epoch.sort().values, indices)
    last_batch = InfiniteSampler(indices, 0).get_indices((size - 1) * batch_size, batch_size)
    assert torch.equal(last_batch, batches[-1])


def test_views_do_not_depend_on_method_or_call_order():
    expected, actual = (create_batch(create_trainer(name), 3) for name in ("se", "source-only"))
    source, first, second = expected.source(), expected.target(), expected.target()
    weak = expected.target(weak=True)
    assert torch.equal(actual.target(weak=True), weak)
    assert torch.equal(actual.target(), first)
    assert torch.equal(actual.source(), source)
    assert torch.equal(actual.target(), second)
    assert not torch.equal(first, second)
    assert torch.equal(actual.labels, expected.labels)


def test_method_holds_no_reference_to_target_labels_or_accuracy():
    trainer = Trainer(*plan_toy_run("se"), CPU)
    batch = create_batch(trainer)
    with pytest.raises(UserError, match="uses_target"):
        _ = batch.target_labels
    visited, pending = set(), [trainer.method, batch]
    while pending:
        value = pending.pop()
        if id(value) not in visited and not isinstance(value, type | types.ModuleType):
            visited.add(id(value))
            assert not isinstance(value, Pair | Dataset | Split | Subset | Record)
            is_function = isinstance(value, types.FunctionType)
            pending += (value.__closure__ or ()) if is_function else gc.get_referents(value)
    assert len(visited) > 100


def test_test_images_do_not_affect_training():
    pair = MethodFixture("dwt-mec").pair
    inverted = Split(255 - pair.target.test.images, pair.target.test.labels)
    pairs = pair, replace(pair, target=replace(pair.target, test=inverted))
    expected, actual = (train_to_end(create_trainer("dwt-mec", pair=case)) for case in pairs)
    assert serialize_weights(actual) == serialize_weights(expected)


def test_replayable_method_can_follow_schedule_but_not_read_step():
    replayable, eager = (
        create_batch(create_trainer(method), 6, range(4, 12)) for method in ("se", "att")
    )
    for batch in (replayable, eager):
        assert batch.scheduled(lambda progress: 10 * progress) == 2.5
    assert eager.step == 2
    with pytest.raises(UserError, match="scheduled"):
        _ = replayable.progress
    assert not type("Subclass", (METHODS["se"].factory,), {}).replayable


@given(steps=st.integers(1, 60), rounds=st.integers(1, 20))
def test_rounds_divide_stage_evenly(steps, rounds):
    starts = [step for step in range(steps) if Batch(*[None] * 4, step, steps).begins_round(rounds)]
    assert starts[0] == 0
    assert len(starts) == min(steps, rounds)
    assert np.ptp(np.diff([*starts, steps])) <= 1


@given(
    statistics=st.sampled_from([None, (0.1, 0.3), ((0.5, 0.4, 0.3), (0.2, 0.25, 0.3))]),
    low=st.integers(0, 255),
    value_range=st.sampled_from([0, 1, 255]),
)
def test_pixel_transform_inverts_standardization(statistics, low, value_range):
    generator = torch.Generator().manual_seed(low)
    high = min(low + value_range, 255) + 1
    pixels = torch.randint(low, high, (4, 6, 6, 3), generator=generator, dtype=torch.uint8)
    images, pixel_statistics = Preprocessor((3, 6, 6), statistics).preprocess(pixels)
    received = []

    @PixelTransform
    def record_input(pixels, generator):
        received.append(pixels)
        return pixels

    assert_close(
        apply([record_input], images, generator, pixel_statistics), images, atol=1e-3, rtol=0
    )
    assert_close(received[0], pixels.movedim(-1, 1) / 255, atol=1e-6, rtol=0)


@pytest.mark.parametrize("settings", [{}, {"input_statistics": {"target": [0.2, 0.4]}}])
def test_pixel_transform_in_scheme_receives_cropped_pixels(settings):
    received = []

    @PixelTransform
    def invert_pixels(pixels, generator):
        received.append(pixels)
        return 1 - pixels

    register_augmentation("invert")(
        lambda pair: Scheme([invert_pixels] * 2, [Noise(), invert_pixels])
    )
    trainer = create_trainer("se", augment="invert", margin=2, **settings)
    batch = create_batch(trainer)
    actual = batch.target()
    expected = create_batch(create_trainer("se", augment="none", margin=2, **settings)).target()
    assert_close(actual, expected, atol=1e-5, rtol=0)
    assert_close(received[1], 1 - received[0])
    subset = trainer.subsets.target_train
    stored = torch.from_numpy(subset.images[subset.rows[batch.target_indices[0]], ..., 0])
    crops = stored.unfold(0, 14, 1).unfold(1, 14, 1).flatten(0, 1)
    assert (crops / 255 - received[0][0]).abs().amax((1, 2)).min() < 1e-6
    batch.target(weak=True)
    assert 0 <= received[2].min() <= received[2].max() <= 1


def test_pixel_transform_without_statistics_is_rejected():
    transform = PixelTransform(lambda pixels, generator: pixels)
    with pytest.raises(UserError, match="directly in a Scheme"):
        transform(torch.zeros(1, 1, 2, 2), torch.Generator())
