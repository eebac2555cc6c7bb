"""Load a finished run's model to classify images, without its training data."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from uda_bench.config.pair_loader import PairLoader, get_resize_spec
from uda_bench.data.custom_pair import CustomPairBuilder
from uda_bench.data.images.decoding import ResizeSpec
from uda_bench.data.images.intensity import UINT8_WINDOW
from uda_bench.data.images.pixel_cache import DecodedImages
from uda_bench.data.loader import ImageLoader
from uda_bench.data.pair import Pair
from uda_bench.data.store import DataStore
from uda_bench.nn.frozen_encoder import FrozenEncoder
from uda_bench.runs.identity import find_changed_model_plugins, get_weights_digest
from uda_bench.runs.planning import describe_dataset
from uda_bench.runs.record import RECORD_FILE, Record
from uda_bench.runs.relocation import relocate_paths
from uda_bench.training.checkpoint_files import load_chosen_weights
from uda_bench.training.device import use_deterministic_kernels
from uda_bench.training.evaluation import Probabilities, predict_target
from uda_bench.training.features import build_encoder, create_encoder_preprocessor
from uda_bench.training.model_builder import (
    apply_runtime_optimizations,
    build_prediction_method,
    create_preprocessor,
)
from uda_bench.utils import console
from uda_bench.utils.errors import UserError
from uda_bench.utils.rng import preserve_rng_state, seed_global_rngs


def load_model_record(run_directory: Path) -> Record:
    """Return the record of a finished run, and warn if its method or backbone has changed."""
    if not (run_directory / RECORD_FILE).exists():
        example = next(run_directory.glob(f"**/{RECORD_FILE}"), None)
        hint = f"Name one such as {example.parent}" if example else "`uda-bench run` prints it."
        raise UserError(f"{run_directory} is not a run directory. {hint}")
    if (record := Record.from_directory(run_directory)).status != "finished":
        raise UserError(
            f"The run in {run_directory} has no model: it is marked as {record.status}."
        )
    for component in find_changed_model_plugins(record):
        console.log_warning(
            f"The {component} has been edited since this run, so the result may differ."
        )
    return record


def load_run_pair(record: Record, store: DataStore) -> Pair:
    """Load the pair of a stored run, decoded and split as it was for training."""
    if record.own:
        paths = relocate_paths(record.own, Path(record.run_dir))
        record = record.model_copy(update={"own": paths})
    if not record.own or record.target.intensity_window:
        return PairLoader(store)[record]
    builder = CustomPairBuilder(record.own, store.cache)
    pair = builder.load(get_resize_spec(record.settings), is_legacy_run=True)
    return replace(pair, mirror_safe=record.settings.mirror)


def _load_run_encoder(record: Record, device: torch.device) -> FrozenEncoder:
    """Load the run's frozen encoder, which its weights files omit, and refuse another one."""
    encoder, recorded = build_encoder(record.settings, device), record.provenance.weights_revision
    has_same_file = get_weights_digest(record).items() <= record.versions.items()
    if encoder.revision != recorded or not has_same_file:
        origin = record.settings.weights or f"revision {recorded} on the hub"
        raise UserError(f"The encoder's weights are not those that the run used: {origin}.")
    return encoder


class Predictor:
    """A finished run's selected weights, with its input size and preprocessing."""

    def __init__(self, run_directory: Path, store: DataStore, device: torch.device) -> None:
        self.record = record = load_model_record(run_directory)
        self._device, weights = device, load_chosen_weights(run_directory, record.weights_sha256)
        if not record.target.size:  # Records of release 0.1 lack these fields.
            pair = load_run_pair(record, store)
            record.target = describe_dataset(pair, pair.target)
            record.mirror_safe = pair.mirror_safe
        assert record.target.size
        self.resize = ResizeSpec(*record.target.size, cropped=record.settings.fit == "crop")
        # A registered pair is 8-bit. On the user's own images, None is the data type's full scale.
        default_window = None if record.own else UINT8_WINDOW
        self.intensity_window = record.target.intensity_window or default_window
        settings, input_shape, encoder = record.settings, record.image_shape, None
        if settings.encoder:
            encoder = _load_run_encoder(record, device)
            input_shape = encoder.width, 1, 1
        with preserve_rng_state(device):
            self.method = build_prediction_method(record, input_shape, device)
        self.method.load_state_dict(weights)
        arguments = settings, record.image_shape, record.target
        if encoder:
            preprocessor = create_encoder_preprocessor(encoder, *arguments)
            self.preprocessor = replace(preprocessor, encoder=encoder)
        else:
            self.preprocessor = create_preprocessor(*arguments, self.method)

    def predict_probabilities(self, decoded: DecodedImages, views: int | None) -> Probabilities:
        """Return a row per image in manifest order, batched as in the run's own evaluation."""
        record, split = self.record, decoded.split(None)
        if record.settings.encoder and (views or 1) > 1:
            raise UserError(f"A run on an encoder's features takes one view, got --views {views}.")
        loader = ImageLoader(split, self.preprocessor, self._device)
        method = apply_runtime_optimizations(self.method, record.precision)
        with preserve_rng_state(self._device), use_deterministic_kernels(self._device):
            seed_global_rngs(self._device, record.seed, "test")
            views = views or record.settings.test_views
            with console.track_progress(f"Predicting with {record.label}", len(loader)) as advance:
                probabilities = predict_target(method, loader, views, record.mirror_safe, advance)
        return probabilities[np.argsort(split.rows)]
