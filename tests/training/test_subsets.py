"""The subsets of a pair that a run trains and validates on."""

import numpy as np
import pytest

from uda_bench import Dataset, Pair, Split, UserError
from uda_bench.data.pair import split_pair


def create_dataset(count, classes="ab", test=None):
    train = Split(np.zeros((count, 2, 2), np.uint8), np.arange(count) % 2)
    return Dataset("dataset", classes, train, test)


@pytest.mark.parametrize(("count", "holdout_count"), [(2, 1), (200, 20), (60_000, 5_000)])
def test_holdout_is_seeded_tenth_that_is_not_trained_on(count, holdout_count):
    pair = Pair(create_dataset(count), create_dataset(5))
    train, validation, *_ = split_pair(pair, "holdout", seed=0)
    assert len(validation) == holdout_count
    assert sorted([*train.rows, *validation.rows]) == [*range(count)]
    assert count == 2 or set(split_pair(pair, "holdout", 1)[1].rows) != set(validation.rows)


def test_test_validation_uses_source_test_split_or_fixed_tenth():
    source, target = create_dataset(100, test=create_dataset(7).train), create_dataset(5)
    train, validation, *_ = split_pair(Pair(source, target), "test", seed=0)
    assert (len(train), len(validation)) == (100, 7)
    train, *_ = split_pair(Pair(create_dataset(100_000), target), "test", seed=3)
    assert (train.rows == np.random.RandomState(12345).permutation(100_000)[:90_000]).all()


def test_classes_match_by_name():
    source = create_dataset(9, "abc")
    target = split_pair(Pair(source, create_dataset(4, "ca")), "holdout", seed=0).target_train
    assert target.labels[target.rows.argsort()].tolist() == [2, 0, 2, 0]
    with pytest.raises(UserError, match=r"lacks the classes \['z'\]"):
        Pair(source, create_dataset(4, "az"), classes="az")


def test_indices_do_not_leak_labels_of_sorted_target():
    dataset = Dataset("sorted", "ab", Split(np.zeros((400, 2, 2), np.uint8), np.arange(400) // 200))
    subsets = split_pair(Pair(dataset, dataset), "holdout", seed=0)
    for subset in subsets.target_train, subsets.target_sample:
        assert sorted(subset.rows) == [*range(400)]
        assert abs(np.corrcoef(np.arange(400), subset.labels)[0, 1]) < 0.15
