"""A decoded dataset: arrays of images and labels."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from uda_bench.utils.errors import UserError

type Images = NDArray[np.uint8]
type Indices = NDArray[np.int64]
type Splits = dict[str, Split]


class Split:
    """uint8 images of (count, height, width[, channels]), and their class indices if known.

    With `rows`, the split is only those images, in that order, and `labels` has one per row.
    """

    def __init__(
        self, images: Images, labels: ArrayLike | None = None, rows: Indices | None = None
    ) -> None:
        images = np.asanyarray(images)
        self.images = images[..., None] if images.ndim == 3 else images
        if images.dtype != np.uint8 or self.images.shape[3:] not in ((1,), (3,)) or not images.size:
            raise UserError(
                "Images must be uint8 of (count, height, width) or (count, height, width, 3), "
                f"and at least one. These are {images.dtype} of {images.shape}."
            )
        self.rows = np.arange(len(images)) if rows is None else rows
        self.labels = None if labels is None else _convert_labels(np.asarray(labels))
        if self.labels is not None and self.labels.shape != (len(self),):
            raise UserError(f"{len(self)} images have labels of shape {self.labels.shape}.")

    def __len__(self) -> int:
        return len(self.rows)

    def check_labels(self, classes: int) -> None:
        """Raise `UserError` unless every label is below the class count `classes`."""
        if self.labels is not None and not 0 <= self.labels.min() <= self.labels.max() < classes:
            raise UserError(
                f"Labels range from {self.labels.min()} to {self.labels.max()}, "
                f"but {classes} classes have the indices 0 to {classes - 1}."
            )


def _convert_labels(labels: NDArray[Any]) -> Indices:
    if labels.dtype.kind not in "iuf" or (labels != labels.round()).any():
        raise UserError("Labels must be integers: indices into the list of classes.")
    return labels.astype(np.int64)


@dataclass
class Dataset:
    """Images of one domain. A label is an index into `classes`."""

    name: str
    classes: Sequence[str]
    train: Split
    test: Split | None = None
    # Whether to match a larger domain's size by padding with black instead of resizing.
    padded: bool = False
    # How this copy differs from the official one. Shown below tables.
    caveat: str | None = None
    fingerprint: str = ""
    # For a target of the user's own images, the pixel values that were decoded as 0 and 255.
    intensity_window: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        self.classes = tuple(map(str, self.classes))
        splits = {"train": self.train} | ({"test": self.test} if self.test else {})
        for split in splits.values():
            split.check_labels(len(self.classes))
            if split.images.shape[1:] != self.train.images.shape[1:]:
                raise UserError(f"The training and test images of {self.name} differ in shape.")
        self.fingerprint = self.fingerprint or compute_fingerprint(splits)


def compute_fingerprint(splits: Mapping[str, Split]) -> str:
    """Return a digest of the decoded content, independent of the source files' format."""
    digest = hashlib.sha256()
    for name, split in splits.items():
        digest.update(f"{name}{split.images.shape}".encode())
        for chunk in iterate_chunks(split.images):
            digest.update(chunk.data)
        if not np.array_equal(split.rows, np.arange(len(split.images))):
            digest.update(split.rows.astype("<i8").tobytes())
        if split.labels is not None:
            digest.update(split.labels.astype("<i8").tobytes())
    return digest.hexdigest()[:16]


def iterate_chunks[T: np.generic](images: NDArray[T]) -> Iterator[NDArray[T]]:
    """Yield contiguous chunks of about 4 MiB, so that a transposed array is not copied at once."""
    chunk_size = max((4 << 20) // images[0].nbytes, 1)
    for start in range(0, len(images), chunk_size):
        yield np.ascontiguousarray(images[start : start + chunk_size])
