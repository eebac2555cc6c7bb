"""The paths and labels of a collection of images."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class ImageManifest:
    origin: Path  # The directory, archive, list file or array file.
    paths: list[str]  # For an array, each image's index.
    labels: list[str] | None = None  # As written.
    # Whether the labels are the names of subdirectories, which need not be classes.
    has_directory_labels: bool = False
    is_array: bool = False
    label_error: str = ""  # Why the labels cannot be read. The images can still be classified.
    label_directory: str = ""  # The display path of the directory whose children are the labels.
    # In a tree such as DOMAIN/CLASS, each image's label within its first-level directory, or "".
    inner_labels: list[str] | None = None
    # For each label such as NA, the error to raise unless it is known to be a class name.
    missing_label_errors: Mapping[str, str] = field(default_factory=dict)
    # The archive's path for each cache directory that holds extracted images.
    archive_paths: Mapping[str, str] = field(default_factory=dict)

    @property
    def display_paths(self) -> list[str]:
        """The paths to show or store: ARCHIVE/member in place of a path in the cache."""
        if not self.archive_paths:
            return self.paths
        return [get_display_path(path, self.archive_paths) for path in self.paths]

    def select_images(self, indices: Sequence[int]) -> Self:
        return replace(
            self,
            paths=[self.paths[index] for index in indices],
            labels=self.labels and [self.labels[index] for index in indices],
            inner_labels=self.inner_labels and [self.inner_labels[index] for index in indices],
        )


def get_display_path(path: str, archive_paths: Mapping[str, str]) -> str:
    """Replace the extraction directory in `path`, if any, with the path of its archive."""
    for directory, archive in archive_paths.items():
        if (path + os.sep).startswith(directory + os.sep):
            return archive + path[len(directory) :]
    return path


def get_parent_name(path: str) -> str:
    """Return `Path(path).parent.name`, many times faster."""
    return path.rpartition(os.sep)[0].rpartition(os.sep)[2]
