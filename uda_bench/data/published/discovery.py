"""Find a dataset's files in the data directory, packed or unpacked."""

import re
from collections.abc import Iterator
from pathlib import Path

from uda_bench.data.published.spec import DatasetDistribution, DatasetSpec, RemoteFile

# Deep enough for DATA/gtsrb/gtsrb/GTSRB/Training, from torchvision with root=DATA/gtsrb.
_MAX_SEARCH_DEPTH = 3

type DatasetLocation = tuple[DatasetDistribution, list[Path]]


def locate_dataset(data_directory: Path, dataset_spec: DatasetSpec) -> DatasetLocation | None:
    """Return the first complete distribution and the paths of its files, or None."""
    for distribution in dataset_spec.distributions:
        paths = [path for path in find_files(data_directory, dataset_spec, distribution) if path]
        if len(paths) == len(distribution.files):
            return distribution, paths
    return None


def find_missing_files(
    data_directory: Path, dataset_spec: DatasetSpec, distribution: DatasetDistribution
) -> list[RemoteFile]:
    paths = find_files(data_directory, dataset_spec, distribution)
    return [file for file, path in zip(distribution.files, paths, strict=True) if not path]


def find_files(
    data_directory: Path, dataset_spec: DatasetSpec, distribution: DatasetDistribution
) -> list[Path | None]:
    """Return the path of each file of `distribution`, or None for a missing one."""
    paths: list[Path | None] = [None] * len(distribution.files)
    for directory in _iterate_search_directories(data_directory, dataset_spec.directory_name):
        # Any dataset could leave a `train` directory at the top, and VisDA has a class `train`.
        if dataset_spec.photo_directory and (
            directory == data_directory or directory.name in ("validation", "test")
        ):
            continue
        entries = sorted(directory.iterdir())
        for index, file in enumerate(distribution.files):
            paths[index] = paths[index] or _find_entry(file, entries)
        if all(paths):
            break
    return paths


def is_nonempty_directory(path: Path) -> bool:
    return path.is_dir() and any(path.iterdir())


def _find_entry(file: RemoteFile, entries: list[Path]) -> Path | None:
    """Match by name and by type. The packed file has priority, since it has a checksum."""
    for names, has_expected_type in (
        ([file.name, *file.unpacked_file_names], Path.is_file),
        (file.unpacked_directory_names, is_nonempty_directory),
    ):
        for name in map(str.lower, names):
            for entry in entries:
                if entry.name.lower() == name and has_expected_type(entry):
                    return entry
    return None


def _iterate_search_directories(data_directory: Path, directory_name: str) -> Iterator[Path]:
    """Yield the dataset's directory, its descendants, and `data_directory` (for torchvision).

    Other directories are not searched: Fashion-MNIST, for example, has MNIST's file names.
    """
    if not data_directory.is_dir():
        return
    directories = [
        directory
        for directory in _list_subdirectories(data_directory)
        if re.sub(r"[-_ ]", "", directory.name.lower()) == directory_name
    ]
    for _ in range(_MAX_SEARCH_DEPTH):
        yield from directories
        directories = [child for parent in directories for child in _list_subdirectories(parent)]
    yield data_directory


def _list_subdirectories(directory: Path) -> list[Path]:
    """Exclude hidden directories, such as the staging directory of an unverified download."""
    return sorted(
        path for path in directory.iterdir() if path.info.is_dir() and not path.name.startswith(".")
    )
