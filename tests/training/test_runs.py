"""Complete runs: determinism, checkpoint selection, warnings and failures."""

import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import uda_bench
from tests.support.training import (
    create_trainer,
    plan_toy_run,
    register_toy_pair,
    serialize_weights,
    train_to_end,
)
from uda_bench import Dataset, Domain, Evidence, Method, Pair, Split, UserError
from uda_bench.plugins.registry import METHODS, VALIDATORS
from uda_bench.runs.predictions import load_predictions
from uda_bench.testing.contract import create_toy_dataset
from uda_bench.training.device import CPU
from uda_bench.training.evaluation import Evaluator, compute_accuracy
from uda_bench.training.runner import train_run


def test_weights_depend_only_on_seed(run):
    first, repeated, other_seed = run(), run(results="repeated"), run(seed=1)
    assert first.weights_sha256 == repeated.weights_sha256 != other_seed.weights_sha256


def test_different_data_under_same_name_is_not_reused(run):
    first = run(pair=register_toy_pair("toy"))
    second = run(pair=register_toy_pair("toy", target=create_toy_dataset("target", 2)))
    assert second.run_dir != first.run_dir


def assert_target_labels_have_no_effect(method, rule):
    source, target = create_toy_dataset("source", 0), create_toy_dataset("target", 1)
    train, test = (
        Split(split.images, np.roll(split.labels, 1)) for split in (target.train, target.test)
    )
    permuted_target = replace(target, train=train, test=test, fingerprint="")
    original, permuted = (
        train_run(*plan_toy_run(method, pair=Pair(source, dataset), steps=12, select=rule), CPU)
        for dataset in (target, permuted_target)
    )
    assert original.status == "finished"
    assert original.run_dir != permuted.run_dir
    assert original.selected_step == permuted.selected_step
    for name in ("chosen.safetensors", "last.safetensors"):
        expected = Path(original.run_dir, name).read_bytes()
        assert Path(permuted.run_dir, name).read_bytes() == expected
    for expected, actual in zip(original.checkpoints, permuted.checkpoints, strict=True):
        assert actual.scores == expected.scores
        assert actual.scores.keys() >= VALIDATORS.all().keys()


# Every checkpoint is scored by every validator, so equal scores imply equal selections.
@pytest.mark.parametrize("method", [name for name in METHODS.all() if name != "target-only"])
def test_permuted_target_labels_change_no_weight_or_score(method):
    assert_target_labels_have_no_effect(method, "source-val")


@pytest.mark.parametrize("rule", [*VALIDATORS.all(), "ensv"])
def test_permuted_target_labels_change_no_selection(rule):
    assert_target_labels_have_no_effect("entropy", rule)


def test_first_checkpoint_with_best_score_is_selected(run):
    uda_bench.register_validator("early")(lambda evidence: evidence.step >= 20)
    record = run("dwt", steps=40, select="early")
    assert record.selected_step == 20
    assert record.accuracy == uda_bench.evaluate(record.run_dir, device="cpu")
    assert record.accuracy != record.checkpoints[-1].accuracy


def test_validator_scores_match_known_values():
    source, target = np.array([[0.9, 0.1], [0.6, 0.4]]), np.array([[0.969, 0.031], [0.032, 0.968]])
    evidence = Evidence(7, source, np.array([0, 1]), target)
    expected = {"last": 7, "source-val": 0.5, "confidence": 0.5}
    assert {name: VALIDATORS[name].factory(evidence) for name in expected} == expected


@pytest.mark.parametrize("rule", VALIDATORS.all())
def test_validator_scores_50000_images_in_bounded_memory(rule):
    probabilities = np.random.RandomState(0).dirichlet(np.ones(43), 50_000).astype(np.float32)
    evidence = Evidence(1, probabilities, np.zeros(50_000), probabilities, probabilities[:, :4])
    import sklearn.cluster  # noqa: F401  Tracing this import would take seconds.

    tracemalloc.start()
    score = VALIDATORS[rule].factory(evidence)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.isfinite(score)
    assert peak_bytes < 100e6


def test_evaluation_predicts_large_split_in_small_batches(run):
    batch_sizes = []

    @uda_bench.register_method("spy")
    class Spy(METHODS["source-only"].factory):
        def predict(self, images, domain):
            batch_sizes.append(len(images))
            return super().predict(images, domain)

    source = create_toy_dataset("source", 0, side=4)
    target = create_toy_dataset("target", 1, side=4, count=150_000)
    run("spy", register_toy_pair("large", source, target), steps=1)
    assert max(batch_sizes) <= 256 < 50_000 < sum(batch_sizes)


@pytest.mark.parametrize("method", METHODS.all())
@pytest.mark.parametrize("image_count", [33, 3])
def test_image_count_need_not_be_multiple_of_batch_size(method, image_count):
    dataset = create_toy_dataset("small", 0)
    train = Split(dataset.train.images[:image_count], dataset.train.labels[:image_count])
    pair = Pair(*[replace(dataset, train=train)] * 2)
    planned, _ = plan_toy_run(method, pair=pair, steps=4, batch_size=32, checkpoints=1)
    assert train_run(planned, pair, CPU).status == "finished"


def test_batch_size_of_one_is_rejected(run):
    with pytest.raises(UserError, match=r"batch_size.*at least 2"):
        run(batch_size=1)


def test_identical_views_cause_warning(run):
    pair = register_toy_pair("toy")
    assert "identical" in run("se", pair, augment="none").warnings[0]
    assert not any("identical" in warning for warning in run("dwt", pair, augment="none").warnings)


def test_collapse_on_unlabeled_target_shows_class_fractions(cli):
    blank = Dataset("blank", [], Split(np.zeros((20, 16, 16), np.uint8)))
    pair = register_toy_pair("blank", target=blank)
    status, output, errors = cli(f"run --method dwt --pair {pair} --steps 4")
    assert status == 0
    assert "accuracy unavailable" in output
    assert ": 100%" in output
    assert "collapsed onto one class" in errors
    assert "unavailable" in cli("table")[1]


def test_failed_run_is_recorded_and_sweep_continues(cli):
    @uda_bench.register_method("diverges")
    class Diverges(Method):
        def losses(self, batch):
            return {"infinite": self.network(batch.source(), Domain.SOURCE).logits.sum() / 0}

    @uda_bench.register_method("raises")
    class Raises(Method):
        def losses(self, batch):
            return batch.typo

    pair = register_toy_pair("toy")
    status, output, errors = cli(
        f"compare --methods diverges,raises,dwt --pairs {pair} --seeds 1 --steps 4"
    )
    assert status == 1
    assert uda_bench.load_results().status.tolist() == ["failed", "finished", "failed"]
    assert "the infinite loss is not finite" in output
    assert "no attribute 'typo' (test_runs.py, line" in errors
    assert "Traceback" not in errors


def test_training_on_whole_source_gives_no_source_score():
    uda_bench.register_validator("source-size")(lambda evidence: len(evidence.source_labels))
    assert len(create_trainer("se", source_validation="none").subsets.source_train) == 64
    record = train_run(*plan_toy_run("se", source_validation="none"), CPU)
    assert record.status == "finished"
    assert "source-val" not in record.checkpoints[-1].scores
    assert record.checkpoints[-1].scores["source-size"] == 0
    assert load_predictions(record.run_dir, 8, "embedding")


def create_pair_with_extra_class(is_extra):
    """Return the toy pair, in which the target images with `is_extra` have a fourth class."""
    target = create_toy_dataset("target", 1)
    train, test = (
        Split(split.images, np.where(is_extra(np.arange(len(split))), 3, split.labels))
        for split in (target.train, target.test)
    )
    target = Dataset("target", [*target.classes, "spiral"], train, test)
    return Pair(create_toy_dataset("source", 0), target)


@pytest.mark.parametrize(("per_class", "expected"), [(False, 50), (True, 100 * 1.5 / 3)])
def test_class_absent_from_source_counts_as_error(per_class, expected):
    probabilities = np.eye(2)[[0, 1, 0, 1]]
    assert compute_accuracy(probabilities, np.array([0, 1, 1, 5]), per_class) == expected


def test_target_only_never_samples_class_absent_from_source():
    # With 3 of 4 images in the extra class, many batches of 2 would have no valid label.
    pair = create_pair_with_extra_class(lambda indices: indices % 4 > 0)
    trainer = train_to_end(create_trainer("target-only", pair=pair, batch_size=2, steps=16))
    assert trainer.find_nonfinite_losses() == []
    assert 0 < Evaluator(trainer).evaluate_test_split()[1] <= 25


def test_class_absent_from_source_does_not_affect_adaptation():
    pair = create_pair_with_extra_class(lambda indices: indices % 4 > 0)
    actual, expected = (train_to_end(create_trainer("se", pair=case)) for case in (pair, None))
    assert serialize_weights(actual) == serialize_weights(expected)
    assert actual.method.setup.class_names == expected.method.setup.class_names
