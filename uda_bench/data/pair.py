"""A source and a target, and the subsets of them that a run trains and evaluates on."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self

import numpy as np

from uda_bench.data.class_names import check_target_classes, format_names
from uda_bench.data.dataset import Dataset, Images, Indices, Split
from uda_bench.utils.errors import UserError

MAX_SOURCE_VALIDATION_IMAGES = 5_000
# The target training images that validators see, and that target-train accuracy is measured on.
TARGET_SAMPLE_IMAGES = 3_000

SourceValidation = Literal["holdout", "test", "none"]


@dataclass(frozen=True)
class Pair:
    """Two domains. Classes match by name, and the smaller images are enlarged to match."""

    source: Dataset
    target: Dataset
    # The classes to keep, in order. By default the source's, and no target image is dropped.
    classes: Sequence[str] = ()
    # Whether a horizontal flip preserves an image's class.
    mirror_safe: bool = False
    # Whether shapes occur both light on dark and dark on light.
    mixed_polarity: bool = False
    photos: bool = False
    # Whether the target's test images are its training images. Set if the splits are equal.
    transductive: bool = False
    # Whether accuracy is the mean of the per-class accuracies.
    per_class: bool = False
    notes: Sequence[str] = ()  # Shown below tables.
    # The class name for each number in the source's list file.
    class_numbers: Mapping[str, str] = field(default_factory=dict)
    # Set if `classes` is omitted: the target classes that the source lacks. In a `Subset` their
    # labels start at `len(classes)`, so that no prediction matches them.
    target_only_classes: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.source.train.labels is None:
            raise UserError(f"The source {self.source.name} has no labels.")
        classes = tuple(map(str, self.classes))
        source_classes = set(self.source.classes)
        if unknown_classes := [name for name in classes if name not in source_classes]:
            raise UserError(f"The source {self.source.name} lacks the classes {unknown_classes}.")
        if not classes and not source_classes.issuperset(self.target.classes):
            self._add_target_only_classes()
        object.__setattr__(self, "classes", classes or self.source.classes)
        if not self.transductive and self.target.test:
            is_transductive = _have_same_images(self.target.train, self.target.test)
            object.__setattr__(self, "transductive", is_transductive)

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """Channels, height and width."""
        shapes = self.source.train.images.shape[1:], self.target.train.images.shape[1:]
        height, width, channels = map(max, *shapes, strict=True)
        return channels, height, width

    def _add_target_only_classes(self) -> None:
        image_counts = Counter[str]()
        for split in (self.target.train, self.target.test):
            if split and split.labels is not None:
                image_counts.update(self.target.classes[label] for label in split.labels.tolist())
        check_target_classes(image_counts, self.source.classes, f"The target {self.target.name}")
        unknown_classes = image_counts.keys() - set(self.source.classes)
        if names := tuple(name for name in self.target.classes if name in unknown_classes):
            note = (
                f"The target has classes that the source lacks ({format_names(names)}). "
                "Their images count as errors."
            )
            object.__setattr__(self, "target_only_classes", names)
            object.__setattr__(self, "notes", [*self.notes, note])


def _have_same_images(first: Split, second: Split) -> bool:
    """Compare the splits' images in storage order, stopping at the first difference."""
    if len(first) != len(second):
        return False
    first_rows, second_rows = np.sort(first.rows), np.sort(second.rows)
    if first.images is second.images and np.array_equal(first_rows, second_rows):
        return True
    return all(
        np.array_equal(first.images[first_row], second.images[second_row])
        for first_row, second_row in zip(first_rows, second_rows, strict=True)
    )


@dataclass(frozen=True)
class Subset:
    """Some `rows` of a dataset's images, not copied, with labels that index the pair's classes."""

    dataset: Dataset
    images: Images
    rows: Indices
    labels: Indices | None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, indices: Indices) -> Self:
        labels = None if self.labels is None else self.labels[indices]
        return replace(self, rows=self.rows[indices], labels=labels)


class Subsets(NamedTuple):
    source_train: Subset
    source_validation: Subset
    target_train: Subset
    target_sample: Subset
    target_test: Subset | None


def split_pair(pair: Pair, source_validation: SourceValidation, seed: int) -> Subsets:
    """Return a run's subsets. With "none", the source is validated on its training images."""
    # RandomState, because NumPy guarantees that its streams never change.
    source = create_subset(pair, pair.source, pair.source.train)
    if len(source) < 2:
        raise UserError(f"The source {pair.source.name} needs at least two labeled images.")
    tenth = max(len(source) // 10, 1)
    if source_validation == "none":
        order = np.random.RandomState(seed).permutation(len(source))
        validation = source[order[:MAX_SOURCE_VALIDATION_IMAGES]]
    elif source_validation == "holdout":
        order = np.random.RandomState(seed).permutation(len(source))
        holdout_count = min(tenth, MAX_SOURCE_VALIDATION_IMAGES)
        source, validation = source[order[holdout_count:]], source[order[:holdout_count]]
    elif pair.source.test:
        validation = create_subset(pair, pair.source, pair.source.test)
    else:  # The split that French et al. made of Syn-Signs.
        order = np.random.RandomState(12345).permutation(len(source))
        source, validation = source[order[:-tenth]], source[order[-tenth:]]

    target = create_subset(pair, pair.target, pair.target.train)
    # Files are often sorted by class, and then an image's index would leak its label.
    target = target[np.random.RandomState(0).permutation(len(target))]
    sample = np.arange(min(len(target), TARGET_SAMPLE_IMAGES))
    test = create_subset(pair, pair.target, pair.target.test) if pair.target.test else None
    return Subsets(source, validation, target, target[sample], test)


def create_subset(pair: Pair, dataset: Dataset, split: Split) -> Subset:
    """Relabel `split` with the pair's class indices, and drop the images of other classes."""
    if split.labels is None:
        return Subset(dataset, split.images, split.rows, None)
    indices = {name: index for index, name in enumerate((*pair.classes, *pair.target_only_classes))}
    labels = np.array([indices.get(name, -1) for name in dataset.classes])[split.labels]
    if not (is_kept := labels >= 0).any():
        raise UserError(f"A split of {dataset.name} has no image of the pair's classes.")
    return Subset(dataset, split.images, split.rows[is_kept], labels[is_kept])
