"""Load datasets by name: find or download the files, decode them once, and cache the result."""

import os
from copy import copy
from pathlib import Path

from platformdirs import user_cache_path

from uda_bench.data import cache
from uda_bench.data.archives import UnsafeArchiveError
from uda_bench.data.dataset import Dataset, Splits
from uda_bench.data.images.decoding import DEFAULT_PHOTO_RESIZE, ResizeSpec
from uda_bench.data.published.datasets import DATASET_SPECS
from uda_bench.data.published.discovery import DatasetLocation, find_missing_files, locate_dataset
from uda_bench.data.published.domainnet import load_domainnet
from uda_bench.data.published.photos import load_photos
from uda_bench.data.published.spec import DatasetDistribution, DatasetSpec
from uda_bench.utils import console
from uda_bench.utils.environment import get_boolean_env
from uda_bench.utils.errors import UserError, create_unknown_name_error
from uda_bench.utils.files import StrPath


class DatasetNotFoundError(UserError):
    """A dataset is not in the data directory, and cannot be downloaded."""


class DataStore:
    """Loads datasets from the `data` directory, which may be read-only, through `cache`."""

    def __init__(self, data: StrPath | None = None, cache: StrPath | None = None) -> None:
        root = user_cache_path("uda-bench", appauthor=False)
        self.data = Path(data or os.environ.get("UDA_BENCH_DATA") or root / "data").expanduser()
        self.cache = Path(cache or os.environ.get("UDA_BENCH_CACHE") or root / "cache").expanduser()
        self.offline = bool(get_boolean_env("UDA_BENCH_OFFLINE"))
        self.resize = DEFAULT_PHOTO_RESIZE

    def copy_with_resize(self, resize: ResizeSpec | None) -> DataStore:
        """Return a store that decodes photos with `resize`, or with the current one for None."""
        store = copy(self)
        store.resize = resize or self.resize
        return store

    def load(self, name: str) -> Dataset:
        """Return the dataset `name`, after downloading and decoding it if necessary."""
        if name not in DATASET_SPECS:
            raise create_unknown_name_error("dataset", name, DATASET_SPECS)
        dataset_spec = DATASET_SPECS[name]
        distribution, paths = locate_dataset(self.data, dataset_spec) or self._download_dataset(
            dataset_spec
        )
        if dataset_spec.directory_name == "domainnet":
            return load_domainnet(dataset_spec, paths, self.resize, self.cache)
        if dataset_spec.photo_directory:
            return load_photos(dataset_spec, paths[0], self.resize, self.cache)
        splits, caveat, fingerprint = cache.load_or_decode_dataset(
            cache.get_entry_directory(self.cache, name, paths),
            lambda: _decode_dataset(dataset_spec, distribution, paths),
        )
        if distribution.is_sample:
            console.log_info(
                f"Using a sample of {name}: {caveat}. For the full set, put "
                f"{self._format_missing_files(dataset_spec)}, or delete {paths[0]} to retry "
                "the download."
            )
        train, test = splits["train"], splits.get("test")
        classes, padded = dataset_spec.classes, dataset_spec.padded
        return Dataset(name, classes, train, test, padded, caveat, fingerprint)

    def get_status(self, name: str) -> tuple[str, str]:
        """Return the dataset's state (missing, found, embedded or ready) and a description."""
        dataset_spec = DATASET_SPECS[name]
        if not (location := locate_dataset(self.data, dataset_spec)):
            names = ", ".join(file.name for file in dataset_spec.distributions[0].files)
            return "missing", f"{names} in {self.data / dataset_spec.directory_name}"
        _, paths = location
        if dataset_spec.photo_directory:  # Photos have a cache entry for each image size.
            return "found", str(paths[0])
        if not (decoded := cache.read_dataset(cache.get_entry_directory(self.cache, name, paths))):
            return ("found", f"in {paths[0].parent}") if paths else ("embedded", "")
        sizes = ", ".join(f"{len(images):,} {split}" for split, images in decoded.splits.items())
        return "ready", sizes + (f"; not official: {decoded.caveat}" if decoded.caveat else "")

    def _download_dataset(self, dataset_spec: DatasetSpec) -> DatasetLocation:
        if self.offline:
            raise self._create_not_found_error(dataset_spec, "UDA_BENCH_OFFLINE forbids downloads")
        from uda_bench.data.published.download import Downloader

        downloader = Downloader(self.data, dataset_spec)
        try:
            location = downloader.download_dataset()
        except OSError as error:
            path = error.filename2 or self.data / dataset_spec.directory_name
            reason = f"{path} cannot be written ({error.strerror})"
            raise self._create_not_found_error(dataset_spec, reason) from error
        failures = downloader.format_failures()
        if not location:
            raise self._create_not_found_error(dataset_spec, f"its download failed ({failures})")
        if location[0].is_sample:
            console.log_warning(
                f"The download of the full {dataset_spec.name} failed ({failures}). "
                "Continuing with a sample."
            )
        return location

    def _create_not_found_error(self, dataset_spec: DatasetSpec, reason: str) -> UserError:
        return DatasetNotFoundError(
            f"{dataset_spec.name} is not in {self.data}, and {reason}.\n"
            f"Put {self._format_missing_files(dataset_spec)}, "
            "or try --pair fonts-optdigits, which needs no download."
        )

    def _format_missing_files(self, dataset_spec: DatasetSpec) -> str:
        """Return "FILES in DIRECTORY" for the missing files of the preferred distribution."""
        files = find_missing_files(self.data, dataset_spec, dataset_spec.distributions[0])
        names = ", ".join(file.name for file in files)
        link = f" (see {dataset_spec.download_page})" if dataset_spec.download_page else ""
        return f"{names} in {self.data / dataset_spec.directory_name}{link}"


def _decode_dataset(
    dataset_spec: DatasetSpec, distribution: DatasetDistribution, paths: list[Path]
) -> tuple[Splits, str | None]:
    """Return the splits that `paths` contain, and their caveat."""
    console.log_info(f"Decoding {dataset_spec.name}, which happens only once")
    assert distribution.reader
    try:
        splits = distribution.reader(*paths)
        for split in splits.values():
            split.check_labels(len(dataset_spec.classes))
    except MemoryError, UnsafeArchiveError:
        raise
    except Exception as error:  # Each library has different exception types for a corrupt file.
        reason = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise UserError(
            f"{dataset_spec.name} cannot be read from {', '.join(map(str, paths))}: {reason}.\n"
            "Replace the corrupt file, or delete it so that it is downloaded again."
        ) from error
    return splits, _find_caveat(dataset_spec, distribution, paths, splits)


def _find_caveat(
    dataset_spec: DatasetSpec, distribution: DatasetDistribution, paths: list[Path], splits: Splits
) -> str | None:
    """Return how this copy differs from the official one, or None if it does not."""
    if count_mismatch := dataset_spec.describe_count_mismatch(splits):
        return count_mismatch
    for file, path in zip(distribution.files, paths, strict=True):
        is_packed = path.name.lower() == file.name.lower()
        if file.checksum and is_packed and not file.matches_checksum(path):
            return f"{file.name} has another checksum"
    return distribution.caveat
