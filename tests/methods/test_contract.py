"""Properties that every registered method must have."""

import re
from dataclasses import fields
from operator import attrgetter

import numpy as np
import pytest
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from uda_bench import Dataset, Pair, Split, evaluate
from uda_bench.plugins.options import parse_options
from uda_bench.plugins.registry import METHODS
from uda_bench.testing import contract
from uda_bench.testing.contract import MethodFixture

every_method = pytest.mark.parametrize("method", METHODS.all())

# Exact resumption compares two independent runs with the same seed, so it implies repeatability.
CONTRACT_CHECKS = [
    check for check in contract.CHECKS if check is not contract.check_repeats_with_the_same_seed
]
# These test only that each operation runs. Three steps reach every stage and every delayed loss.
SMOKE_CHECKS = contract.check_trains_on_every_backbone, contract.check_trains_in_bfloat16
# These first use the target in a second stage, or at a checkpoint, however long the run is.
LATE_ADAPTING_METHODS = "adabn", "adda", "self-training-lda", "shot"


@every_method
@pytest.mark.parametrize("check", CONTRACT_CHECKS)
def test_method_satisfies_the_contract(method, check, monkeypatch):
    if check in SMOKE_CHECKS:
        monkeypatch.setattr(contract, "SHORT_RUN_STEPS", 3)
    if method in LATE_ADAPTING_METHODS:
        monkeypatch.setattr(contract, "LONG_RUN_STEPS", 10)
    check(MethodFixture(method))


@every_method
def test_reloaded_weights_give_the_recorded_accuracy(run, method):
    record = run(method, steps=12, checkpoints=2, select="source-val")
    assert record.accuracy == evaluate(record.run_dir, device="cpu")


@every_method
def test_step_never_reads_a_tensor_on_the_host(method):
    class ForbidHostReads(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            assert operation.__name__.split(".")[0] not in ("_local_scalar_dense", "nonzero")
            return operation(*args, **kwargs or {})

    trainer = MethodFixture(method).create_trainer()
    with ForbidHostReads():
        trainer.run_step()
    assert trainer.step == 1


@every_method
def test_shared_layers_have_equal_initial_weights(method):
    baseline, network = (
        MethodFixture(name).create_trainer().method.network for name in ("source-only", method)
    )
    for name, weight in baseline.named_parameters():
        assert_close(attrgetter(name)(network), weight)


@every_method
def test_options_have_a_description_and_a_valid_search_range(method):
    factory = METHODS[method].factory
    for field in fields(factory.Options):
        assert re.fullmatch(r"[A-Z].*\.", field.metadata["help"])
        if isinstance(field.default, bool) and not field.metadata["search"]:
            continue  # A switch between a paper's variants, which the protocol sets.
        assert len(field.metadata["search"]) >= 2
        for value in field.metadata["search"]:
            assert getattr(parse_options(method, factory, {field.name: value}), field.name) == value


@every_method
@pytest.mark.parametrize("shape", [(3, 1, 1), (3, 37, 21)], ids=str)
def test_any_image_size_trains(method, shape):
    images = np.random.default_rng(0).integers(256, size=(12, *shape[1:], shape[0]), dtype=np.uint8)
    dataset = Dataset("odd", ("a", "b"), Split(images, np.arange(12) % 2))
    trainer = MethodFixture(method).create_trainer(Pair(dataset, dataset), steps=2, batch_size=2)
    for _ in range(2):
        trainer.run_step()
    assert trainer.find_nonfinite_losses() == []


@pytest.mark.parametrize(
    ("method", "images"),
    [("source-only", 32), ("se", 96), ("mcd", 160), ("vada", 192), ("adabn", 32 + 4 * 1200)],
)
def test_record_counts_the_images_passed_forward(run, method, images):
    record = run(method, steps=4, batch_size=8)
    assert record.images_forward == record.checkpoints[-1].images_forward == images
