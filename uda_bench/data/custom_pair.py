"""A pair made of the user's own images."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from uda_bench.data import cache
from uda_bench.data.custom_manifests import read_custom_manifests
from uda_bench.data.custom_paths import CustomDataPaths
from uda_bench.data.dataset import Dataset
from uda_bench.data.images.decoding import DEFAULT_PHOTO_RESIZE, ResizeSpec
from uda_bench.data.images.intensity import (
    UINT8_WINDOW,
    IntensityWindow,
    estimate_window,
    select_window,
)
from uda_bench.data.images.pixel_cache import (
    DecodedImages,
    FileSplit,
    PixelCache,
    compute_file_fingerprint,
    compute_median_size,
)
from uda_bench.data.pair import Pair
from uda_bench.utils import console
from uda_bench.utils.errors import UserError
from uda_bench.utils.files import open_atomic_writer

MIN_PHOTO_SIDE = 64
TEST_FRACTION, MAX_TEST_IMAGE_COUNT = 0.2, 5_000

type Mask = NDArray[np.bool_]
type Groups = NDArray[np.int64] | NDArray[np.uint64]  # Equal for copies of one image.


class CustomPairBuilder:
    """Reads the manifests on construction, and decodes the images once their size is known."""

    def __init__(self, paths: CustomDataPaths, cache_directory: Path) -> None:
        self._cache_directory = cache_directory
        self._manifests = manifests = read_custom_manifests(paths, cache_directory)
        self.name = f"{manifests.source_name}-to-{manifests.target_name}"
        sizes = (
            compute_median_size(manifest) for manifest, _ in (*manifests.sources, manifests.target)
        )
        self._median_size = max(sizes, key=math.prod)

    def has_photos(self, image_size: int | None = None) -> bool:
        """Return whether the longer side, `image_size` or the median, is that of a photo."""
        return (image_size or max(self._median_size)) >= MIN_PHOTO_SIDE

    def load(self, resize: ResizeSpec | None, *, is_legacy_run: bool = False) -> Pair:
        """Decode and split the images. Without `resize`, small images keep their median size.

        `is_legacy_run` reproduces the pair of a stored run that has no intensity window: values
        are divided by their full scale, and only identical files count as duplicates.
        """
        resize = resize or (
            DEFAULT_PHOTO_RESIZE if self.has_photos() else ResizeSpec(*self._median_size)
        )
        manifests, pixel_cache = self._manifests, PixelCache(self._cache_directory, resize)
        source_count, photos = len(manifests.sources), self.has_photos(max(resize[:2]))
        labeled = [*manifests.sources, manifests.target, *filter(None, [manifests.test])]
        collections = pixel_cache.load_manifests([manifest for manifest, _ in labeled])

        window = None
        groups: Sequence[Groups] = [decoded.digests for decoded in collections]
        if not is_legacy_run:
            windows = _estimate_intensity_windows(collections, source_count)
            collections = list(map(pixel_cache.apply_window, collections, windows, strict=True))
            window = windows[source_count] or UINT8_WINDOW
            if labeled[-1].labels is not None:
                groups = _load_duplicate_groups(pixel_cache, collections)
        sources, target = collections[:source_count], collections[source_count]

        test, test_groups, notes = None, groups[-1][:0], []
        if manifests.test:
            test, test_groups = collections[-1].split(manifests.test.labels), groups[-1]
        elif manifests.target.labels is not None:
            is_held_out = _compute_holdout_mask(target.digests, groups[-1])
            if is_held_out.any():
                test = target.split(manifests.target.labels, is_held_out)
                test_groups = groups[-1][is_held_out]
                notes.append(
                    f"{len(test):,} of the target's {len(is_held_out):,} images are held out for "
                    "testing, chosen without their labels."
                )
                console.log_info(notes[-1])

        *source_masks, target_mask = (
            ~np.isin(image_groups, test_groups) for image_groups in groups[: source_count + 1]
        )
        # A target that is its own test set follows the convention of Office and VisDA.
        transductive = not target_mask.any()
        _check_excluded_images(sources, source_masks)
        if manifests.test and not transductive:
            _check_excluded_images([target], [target_mask])
        target_train = target.split(manifests.target.labels, None if transductive else target_mask)
        source_train = FileSplit.from_images(
            pixel_cache.concatenate_images(sources),
            np.concatenate([decoded.digests for decoded in sources]),
            np.concatenate([np.asarray(labels) for _, labels in manifests.sources]),
            np.concatenate(source_masks),
            paths=None,
            windows=[decoded.window for decoded in sources],
        )
        if not photos and all(decoded.summaries["is_grayscale"].all() for decoded in collections):
            for split in filter(None, (source_train, target_train, test)):
                split.images = split.images[..., :1]

        source_dataset = Dataset(
            manifests.source_name,
            manifests.classes.names,
            source_train,
            fingerprint=compute_file_fingerprint(resize, source_train),
        )
        target_dataset = Dataset(
            manifests.target_name,
            manifests.class_names,
            target_train,
            test,
            fingerprint=compute_file_fingerprint(resize, target_train, test),
            intensity_window=window,
        )
        return Pair(
            source_dataset,
            target_dataset,
            photos=photos,
            transductive=transductive,
            notes=notes,
            class_numbers=manifests.classes.numbers,
        )


def _estimate_intensity_windows(
    collections: Sequence[DecodedImages], source_count: int
) -> list[IntensityWindow | None]:
    """Estimate a window for each source and the target. A test set uses the target's."""
    windows = [
        estimate_window(decoded.intensity_ranges, decoded.manifest.origin)
        for decoded in collections[: source_count + 1]
    ]
    for test in collections[source_count + 1 :]:
        windows.append(select_window(windows[-1], test.intensity_ranges, test.manifest.origin))
    return windows


def _load_duplicate_groups(
    pixel_cache: PixelCache, collections: Sequence[DecodedImages]
) -> list[Groups]:
    """Return the group of each image of each collection, computed once and then cached."""
    entry = pixel_cache.get_derived_entry("duplicates", collections)
    path = entry / "groups.npy"

    def write_groups() -> None:
        from uda_bench.data.images.duplicates import group_duplicates  # SciPy is slow to import.

        with open_atomic_writer(path) as file:
            np.save(file, group_duplicates(collections))

    cache.ensure_entry(entry, path.exists, write_groups)
    return np.split(np.load(path), np.cumsum([len(decoded.images) for decoded in collections[:-1]]))


def _compute_holdout_mask(digests: NDArray[np.uint64], groups: Groups) -> Mask:
    """Select the groups with the lowest digests: a fixed pseudorandom sample of whole groups."""
    sorted_groups = groups[digests.argsort()]
    ranked = sorted_groups[np.sort(np.unique(sorted_groups, return_index=True)[1])]
    count = min(max(round(TEST_FRACTION * len(ranked)), 1), MAX_TEST_IMAGE_COUNT, len(ranked) - 1)
    return np.isin(groups, ranked[:count])


def _check_excluded_images(collections: Sequence[DecodedImages], masks: Sequence[Mask]) -> None:
    """Warn about the images that are False in `masks`, or raise an error if all of them are."""
    if not any(mask.any() for mask in masks):
        origins = ", ".join(str(decoded.manifest.origin) for decoded in collections)
        raise UserError(f"Every image of {origins} is a test image, so none is left to train on.")
    for decoded, mask in zip(collections, masks, strict=True):
        if not mask.all():
            manifest = decoded.manifest
            console.log_warning(
                f"Not training on the {(~mask).sum():,} test images that are in {manifest.origin}, "
                f"such as {manifest.display_paths[mask.argmin()]}."
            )
