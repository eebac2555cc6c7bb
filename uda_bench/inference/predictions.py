"""Classify a collection of images with one run, or with several as an ensemble."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from uda_bench.data.cache import create_temporary_cache
from uda_bench.data.class_names import format_names, normalize_name
from uda_bench.data.images.classes import ClassIndex
from uda_bench.data.images.collection import Collection, read_manifest, resolve_collection_path
from uda_bench.data.images.intensity import select_window
from uda_bench.data.images.pixel_cache import PixelCache
from uda_bench.inference.predictor import Predictor
from uda_bench.runs.record import Record
from uda_bench.training.evaluation import Probabilities, compute_accuracy
from uda_bench.utils import console
from uda_bench.utils.errors import UserError

COLUMNS = "path", "label", "confidence"
MAX_VIEW_COUNT = 256


@dataclass(frozen=True)
class Predictions:
    paths: Sequence[str]
    classes: Sequence[str]
    probabilities: Probabilities
    accuracy: float | None  # None if the images are unlabeled.

    def to_rows(self) -> list[tuple[str, str, float]]:
        """Return one row of COLUMNS for each image."""
        labels = [self.classes[index] for index in self.probabilities.argmax(1)]
        confidences = self.probabilities.max(1).astype(float).round(6).tolist()
        return list(zip(self.paths, labels, confidences, strict=True))


def predict_images(
    predictors: Sequence[Predictor], images: Collection, views: int | None, cache_directory: Path
) -> Predictions:
    """Average the probabilities of `predictors`. The cache is read, but nothing is added to it."""
    if views is not None and not 1 <= views <= MAX_VIEW_COUNT:
        raise UserError(f"--views must be from 1 to {MAX_VIEW_COUNT}, got {views}.")
    record = predictors[0].record
    class_orders = [_match_classes(record.classes, predictor.record) for predictor in predictors]
    with create_temporary_cache(cache_directory) as temporary_directory:
        path = resolve_collection_path(images, "images", temporary_directory)
        manifest = read_manifest(path, temporary_directory)
        if path.is_relative_to(temporary_directory):
            manifest = replace(manifest, origin=Path("images"))  # The parameter's name.
        try:
            labels = ClassIndex(record.classes, record.class_numbers).get_label_indices(manifest)
        except UserError as error:  # Prediction needs no labels.
            console.log_warning(f"There will be no accuracy. {error}")
            labels = None
        total = np.zeros((len(manifest.paths), len(record.classes)), np.float32)
        for predictor, class_order in zip(predictors, class_orders, strict=True):
            pixel_cache = PixelCache(cache_directory, predictor.resize, temporary_directory)
            (decoded,) = pixel_cache.load_manifests([manifest])
            ranges = decoded.intensity_ranges
            window = select_window(predictor.intensity_window, ranges, manifest.origin)
            decoded = pixel_cache.apply_window(decoded, window)
            total += predictor.predict_probabilities(decoded, views)[:, class_order]
    mean = total / np.float32(len(predictors))
    accuracy = compute_accuracy(mean, labels, record.per_class)
    return Predictions(manifest.display_paths, record.classes, mean, accuracy)


def _match_classes(expected_classes: Sequence[str], record: Record) -> list[int]:
    """Return the index in `record.classes` of each of `expected_classes`."""
    # Exact names first, since normalization would merge classes such as Aa and AA.
    for get_key in (str, normalize_name):
        indices = {get_key(name): index for index, name in enumerate(record.classes)}
        order = [indices.get(get_key(name), -1) for name in expected_classes]
        if sorted(order) == list(range(len(record.classes))):
            return order
    raise UserError(
        f"The runs of an ensemble need the same classes, and {record.run_dir} differs from the "
        f"first in {format_names(sorted(set(expected_classes) ^ set(record.classes)))}."
    )
