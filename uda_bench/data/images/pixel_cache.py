"""The decoded images of a manifest, as a memory-mapped file in the cache."""

import errno
import hashlib
import math
import os
import shutil
import statistics
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from rich.filesize import decimal as format_size

from uda_bench.data import cache
from uda_bench.data.dataset import Images, Indices, Split, iterate_chunks
from uda_bench.data.images.arrays import ArrayManifest, open_array
from uda_bench.data.images.batch_decoding import Summaries, decode_manifest
from uda_bench.data.images.decoding import ImageDecodeError, ResizeSpec, read_image_size
from uda_bench.data.images.intensity import IntensityRanges, IntensityWindow, format_window
from uda_bench.data.images.manifest import ImageManifest
from uda_bench.utils import console
from uda_bench.utils.errors import UserError
from uda_bench.utils.files import open_atomic_writer

SIZE_SAMPLE_COUNT = 256

_IMAGES_FILE, _SUMMARY_FILE = "images.npy", "summary.npz"


class FileSplit(Split):
    """A split with each row's digest, each image's path if any, and the applied windows."""

    def __init__(
        self,
        images: Images,
        labels: Indices | None,
        rows: Indices,
        digests: NDArray[np.uint64],
        paths: Sequence[str] | None,
        windows: Sequence[IntensityWindow],
    ) -> None:
        super().__init__(images, labels, rows)
        self.digests, self.paths, self.windows = digests, paths, windows

    @classmethod
    def from_images(
        cls,
        images: Images,
        digests: NDArray[np.uint64],
        labels: Indices | None,
        mask: NDArray[np.bool_] | None,
        paths: Sequence[str] | None,
        windows: Sequence[IntensityWindow | None],
    ) -> FileSplit:
        """Select `mask` in digest order, which is independent of paths and labels."""
        rows = digests.argsort(kind="stable")
        rows = rows if mask is None else rows[mask[rows]]
        labels = None if labels is None else labels[rows]
        return cls(images, labels, rows, digests[rows], paths, sorted(filter(None, windows)))


@dataclass(frozen=True)
class DecodedImages:
    manifest: ImageManifest
    entry: cache.CacheEntry
    images: Images  # In manifest order, like `summaries`.
    summaries: Summaries
    window: IntensityWindow | None  # None is the full scale of each image's data type.

    @property
    def digests(self) -> NDArray[np.uint64]:
        return self.summaries["digest"]

    @property
    def intensity_ranges(self) -> IntensityRanges:
        ranges = self.summaries["intensity_range"]
        return ranges[ranges[:, 2] > 0]

    def split(self, labels: Indices | None, mask: NDArray[np.bool_] | None = None) -> FileSplit:
        paths = None if self.manifest.is_array else self.manifest.display_paths
        return FileSplit.from_images(self.images, self.digests, labels, mask, paths, [self.window])


@dataclass(frozen=True)
class PixelCache:
    """Decodes manifests at one size. With `temporary_directory`, new entries are written there."""

    directory: Path
    resize: ResizeSpec
    temporary_directory: Path | None = None

    def load_manifests(
        self, manifests: Sequence[ImageManifest], window: IntensityWindow | None = None
    ) -> list[DecodedImages]:
        """Return the images of each manifest, or raise one error for the bad files of all."""
        collections, errors = [], list[str]()
        for manifest in manifests:
            try:
                collections.append(self._load_manifest(manifest, window))
            except ImageDecodeError as error:
                errors += error.args
        if errors := list(dict.fromkeys(errors)):
            lines = ["Some images cannot be read.", *errors]
            raise UserError("\n".join([*lines, f"Fix or remove these {len(errors):,} image(s)."]))
        return collections

    def apply_window(self, decoded: DecodedImages, window: IntensityWindow | None) -> DecodedImages:
        """Decode the images again if `window` differs from the full scale of their data type."""
        full_scales = np.unique(decoded.intensity_ranges[:, 2])
        if window is None or all(window == (0, full_scale) for full_scale in full_scales):
            return decoded
        return self.load_manifests([decoded.manifest], window)[0]

    def concatenate_images(self, collections: Sequence[DecodedImages]) -> Images:
        """Return the images of all `collections` as one memory-mapped array."""
        if len(collections) == 1:
            return collections[0].images
        entry = self.get_derived_entry("pooled", collections)
        path, image_count = entry / _IMAGES_FILE, sum(len(part.images) for part in collections)

        def write_images() -> None:
            self._check_free_space(entry, image_count)
            with open_atomic_writer(path) as file:
                cache.write_npy_header(file, (image_count, *collections[0].images.shape[1:]))
                for decoded in collections:
                    file.writelines(chunk.data for chunk in iterate_chunks(decoded.images))

        cache.ensure_entry(entry, path.exists, write_images)
        return np.load(path, mmap_mode="r")

    def get_derived_entry(
        self, name: str, collections: Sequence[DecodedImages]
    ) -> cache.CacheEntry:
        """Return the entry for a result that is computed from `collections`."""
        origins = [decoded.manifest.origin for decoded in collections]
        files = [str(decoded.entry / _IMAGES_FILE) for decoded in collections]
        return cache.get_entry_for_files(self.directory, self._format_name(name), origins, files)

    def _format_name(self, name: str) -> str:
        return f"{name}{self.resize.height}x{self.resize.width}{'c' * self.resize.cropped}"

    def _load_manifest(
        self, manifest: ImageManifest, window: IntensityWindow | None
    ) -> DecodedImages:
        files = (
            [str(manifest.array_path)] if isinstance(manifest, ArrayManifest) else manifest.paths
        )
        name = self._format_name("images")
        if window:
            name += f"w{hashlib.sha256(repr(window).encode()).hexdigest()[:8]}"
        entry = cache.get_entry_for_files(self.directory, name, [manifest.origin], files)
        if self.temporary_directory and not entry.is_intact():
            entry = replace(entry, directory=self.temporary_directory / entry.directory.name)

        def write_entry() -> None:
            self._check_free_space(entry, len(manifest.paths))
            message = f"Decoding the {len(manifest.paths):,} images of {manifest.origin}"
            if window:
                message += f" with the intensity window {format_window(window)}"
            console.log_info(message)
            summaries = decode_manifest(manifest, self.resize, window, entry / _IMAGES_FILE)
            with open_atomic_writer(entry / _SUMMARY_FILE) as file:
                np.savez(file, summaries=summaries)

        cache.ensure_entry(entry, lambda: _read_entry(entry), write_entry)
        arrays = _read_entry(entry)
        assert arrays
        return DecodedImages(manifest, entry, *arrays, window)

    def _check_free_space(self, entry: cache.CacheEntry, image_count: int) -> None:
        required = image_count * self.resize.height * self.resize.width * 3
        if required > (free := shutil.disk_usage(entry.directory).free):
            message = f"Decoding needs {format_size(required)}, with {format_size(free)} free"
            raise OSError(errno.ENOSPC, message, str(self.directory))


def load_decoded_images(
    manifests: Sequence[ImageManifest], resize: ResizeSpec, cache_directory: Path
) -> list[DecodedImages]:
    return PixelCache(cache_directory, resize).load_manifests(manifests)


def compute_file_fingerprint(resize: ResizeSpec, *splits: FileSplit | None) -> str:
    """Hash the file digests, labels and decoding parameters, without reading any pixels."""
    # Stored records depend on this exact text.
    size = f"Frame(height={resize.height}, width={resize.width}, cropped={resize.cropped})"
    digest = hashlib.sha256(size.encode())
    for split in filter(None, splits):
        digest.update(f"{len(split)} {split.images.shape[3]}".encode())
        digest.update(split.digests.astype("<u8").tobytes())
        digest.update(b"" if split.labels is None else split.labels.astype("<i8").tobytes())
        digest.update(np.array(split.windows, "<f8").tobytes())
    return digest.hexdigest()[:16]


def compute_median_size(manifest: ImageManifest) -> tuple[int, int]:
    """Return the median height and width of up to SIZE_SAMPLE_COUNT images."""
    if isinstance(manifest, ArrayManifest):
        return open_array(manifest.array_path).shape[1:3]
    sizes = []
    # Sorted by file name, so that the sample does not depend on the class directories.
    paths = sorted(manifest.paths, key=os.path.basename)
    for path in paths[:: math.ceil(len(paths) / SIZE_SAMPLE_COUNT)]:
        # Decoding reports the files that are skipped here.
        with suppress(ImageDecodeError, OSError), open(path, "rb") as file:
            sizes.append(read_image_size(file))
    height, width = map(statistics.median_high, zip(*sizes or [(1, 1)], strict=True))
    return height, width


def _read_entry(entry: cache.CacheEntry) -> tuple[Images, Summaries] | None:
    try:
        with np.load(entry / _SUMMARY_FILE) as stored:
            return np.load(entry / _IMAGES_FILE, mmap_mode="r"), stored["summaries"]
    except OSError, ValueError, EOFError, zipfile.BadZipFile:
        return None
