"""Class matching, derived properties and source splits of a `Pair`."""

from dataclasses import replace

import numpy as np
import pytest

from uda_bench.data.dataset import Dataset, Split
from uda_bench.data.pair import MAX_SOURCE_VALIDATION_IMAGES, Pair, split_pair
from uda_bench.utils.errors import UserError


def create_split(image_count, class_count, seed=0):
    images = np.random.default_rng(seed).integers(256, size=(image_count, 2, 2), dtype=np.uint8)
    return Split(images, np.arange(image_count) % class_count)


def create_dataset(class_names, image_count=12):
    classes = class_names.split()
    splits = (create_split(image_count, len(classes), seed) for seed in (0, 1))
    return Dataset("dataset", classes, *splits)


def get_test_labels(pair):
    return split_pair(pair, "holdout", seed=0).target_test.labels.tolist()


def test_target_only_classes_get_labels_beyond_the_outputs_and_one_note():
    pair = Pair(create_dataset("cat dog"), create_dataset("eel dog fox", 6), notes=["First."])
    for candidate in (pair, replace(pair, mirror_safe=True)):
        assert candidate.classes == ("cat", "dog")
        assert get_test_labels(candidate) == [2, 1, 3] * 2
        assert candidate.notes == [
            "First.",
            "The target has classes that the source lacks (eel, fox). "
            "Their images count as errors.",
        ]


def test_explicit_classes_drop_the_other_images_without_a_note():
    pair = Pair(create_dataset("cat dog"), create_dataset("eel dog cat", 6), ["cat", "dog"])
    assert (get_test_labels(pair), pair.notes) == ([1, 0, 1, 0], ())


def test_a_target_only_class_without_images_gets_no_note():
    target = Dataset("target", ["cat", "dog", "eel"], create_split(6, 2))
    assert Pair(create_dataset("cat dog"), target).notes == ()


@pytest.mark.parametrize(
    ("target_classes", "classes", "message"),
    [
        ("cat Dog", (), "'Dog', a likely misspelling of the source's 'dog'"),
        ("0 1", (), "only classes that the source lacks: 0, 1"),
        ("cat eel", ["cat", "eel"], r"lacks the classes \['eel'\]"),
    ],
)
def test_mismatched_classes_are_refused(target_classes, classes, message):
    with pytest.raises(UserError, match=message):
        Pair(create_dataset("cat dog"), create_dataset(target_classes), classes)


def test_transductive_is_derived_from_the_target_splits():
    source, test = create_dataset("cat dog"), create_split(12, 2)

    def is_transductive(train, test=test):
        return Pair(source, Dataset("target", source.classes, train, test)).transductive

    changed_images = test.images.copy()
    changed_images[-1] += 1
    assert is_transductive(test)
    assert is_transductive(Split(test.images.copy()))
    assert is_transductive(Split(test.images, rows=test.rows[::-1]))
    assert not is_transductive(Split(changed_images))
    assert not is_transductive(test, None)
    assert not is_transductive(*(Split(test.images, rows=rows) for rows in test.rows.reshape(2, 6)))


@pytest.mark.parametrize("image_count", [20, MAX_SOURCE_VALIDATION_IMAGES + 1])
def test_source_validation_none_trains_on_the_whole_source(image_count):
    pair = Pair(create_dataset("cat dog", image_count), create_dataset("cat dog"))
    train, validation, *_ = split_pair(pair, "none", seed=0)
    assert train.rows.tolist() == [*range(image_count)]
    assert len(set(validation.rows)) == min(image_count, MAX_SOURCE_VALIDATION_IMAGES)
    assert validation.images is train.images
    assert validation.rows.tolist() == split_pair(pair, "none", seed=0)[1].rows.tolist()
    assert validation.rows.tolist() != split_pair(pair, "none", seed=1)[1].rows.tolist()


def test_classes_numbered_from_one_against_zero_are_refused():
    with pytest.raises(UserError, match="Use the same numbers"):
        Pair(create_dataset("0 1 2"), create_dataset("1 2 3"))
