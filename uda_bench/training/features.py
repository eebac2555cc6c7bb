"""Training on a frozen encoder's cached features, which stand in for images and their views."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import cast

import torch
from torch import Generator, Tensor

from uda_bench.augment.scheme import PixelStatistics, Scheme, apply
from uda_bench.config.pair_loader import get_input_shape
from uda_bench.config.run_config import RunConfig
from uda_bench.config.settings import Settings, parse_image_size
from uda_bench.data.dataset import Dataset, Images
from uda_bench.data.feature_cache import BATCH_SIZE, Features, load_features
from uda_bench.data.loader import ImageLoader, Preprocessor
from uda_bench.data.pair import Pair, Subset
from uda_bench.nn import Domain
from uda_bench.nn.frozen_encoder import FrozenEncoder
from uda_bench.nn.timm_models import find_cached_revision
from uda_bench.runs.identity import ENCODING_VERSION, get_versions
from uda_bench.runs.record import DatasetInfo
from uda_bench.training.device import CPU
from uda_bench.utils.rng import create_generator, preserve_rng_state

# The encoder's input side for images that have no `image_size`, such as digits.
DEFAULT_ENCODER_SIDE = 224


def build_encoder(settings: Settings, device: torch.device) -> FrozenEncoder:
    assert settings.encoder
    input_size = parse_image_size(settings.image_size or DEFAULT_ENCODER_SIDE)
    with preserve_rng_state(CPU):
        return FrozenEncoder(settings.encoder, input_size, settings.weights).to(device)


def create_encoder_preprocessor(
    encoder: FrozenEncoder,
    settings: Settings,
    image_shape: tuple[int, int, int],
    dataset: Dataset | DatasetInfo,
) -> Preprocessor:
    """Return the preprocessor from stored pixels to the input of `encoder`."""
    mean, std = encoder.statistics
    return Preprocessor((3, *image_shape[1:]), (mean, std), dataset.padded, settings.margin)


@dataclass(frozen=True)
class FeaturePreprocessor(Preprocessor):
    """Passes cached features on unchanged."""

    def preprocess(
        self, pixels: Tensor, generator: Generator | None = None
    ) -> tuple[Tensor, PixelStatistics]:
        return pixels, PixelStatistics(0, 1, max_value=1)


class FeatureStore:
    """Loads a pair's features from the cache, and builds the encoder only for missing ones.

    A view with transforms has `settings.cached_views` augmented versions beside the clean image.
    They do not depend on the run's seed, so all runs share them.
    """

    def __init__(
        self, config: RunConfig, pair: Pair, scheme: Scheme, cache: Path, device: torch.device
    ) -> None:
        self._config, self._pair, self._scheme = config, pair, scheme
        self._cache, self._device = cache, device
        self._image_shape = get_input_shape(pair, config.settings)
        self._versions = get_versions(config)
        self._view_loaders: dict[tuple[Domain, bool], list[ImageLoader]] = {}

    @cached_property
    def revision(self) -> str | None:
        """The hub commit of the encoder's weights, which are downloaded if necessary."""
        settings = self._config.settings
        assert settings.encoder
        if settings.weights:
            return None
        return find_cached_revision(settings.encoder) or self._encoder.revision

    def create_loader(
        self, subset: Subset, view: tuple[Domain, bool, int] | None = None
    ) -> ImageLoader:
        """Return a loader of clean features, or of the `view` (domain, weak, index)."""
        features = self._load_features(subset, view)
        preprocessor = FeaturePreprocessor((features.shape[1], 1, 1))
        rows = replace(subset, images=cast(Images, features))  # A loader takes any data type.
        return ImageLoader(rows, preprocessor, self._device)

    def get_view_loaders(self, subset: Subset, domain: Domain, weak: bool) -> list[ImageLoader]:
        """Return a loader for each cached version of a view of the training `subset`."""
        transforms = self._scheme.transforms(domain, weak)
        weak = weak and transforms != self._scheme.transforms(domain, weak=False)
        if (domain, weak) not in self._view_loaders:
            view_count = self._config.settings.cached_views if transforms else 0
            views = [None, *((domain, weak, index) for index in range(view_count))]
            self._view_loaders[domain, weak] = [self.create_loader(subset, view) for view in views]
        return self._view_loaders[domain, weak]

    @cached_property
    def _encoder(self) -> FrozenEncoder:
        return build_encoder(self._config.settings, self._device)

    def _load_features(self, subset: Subset, view: tuple[Domain, bool, int] | None) -> Features:
        settings, dataset, pair = self._config.settings, subset.dataset, self._pair
        weights_digest = self._versions.get(f"weights {settings.weights}")
        key: list[object] = [ENCODING_VERSION, settings.encoder, self.revision, weights_digest]
        key += [settings.image_size, settings.margin, self._image_shape[1:], dataset.padded]
        if view:
            augmentation = f"augmentation {settings.augment}"
            key += [view, augmentation, self._versions[augmentation], self._versions["training"]]
            key += [pair.mirror_safe, pair.mixed_polarity, pair.photos]

        @torch.no_grad()
        def encode_rows(rows: slice) -> Features:
            encoder, pixels = self._encoder, torch.tensor(subset.images[rows])
            preprocessor = create_encoder_preprocessor(
                encoder, settings, self._image_shape, dataset
            )
            if view:  # On the CPU, so that a view is the same on every device.
                generator = create_generator(CPU, "cached view", view[2], rows.start // BATCH_SIZE)
                images, statistics = preprocessor.preprocess(pixels, generator)
                images = apply(self._scheme.transforms(*view[:2]), images, generator, statistics)
            else:
                images = preprocessor(pixels)
            return encoder(images.to(self._device)).cpu().numpy()

        description = f"augmented views of {dataset.name}" if view else dataset.name
        return load_features(self._cache, subset.images, key, encode_rows, description)


def gather_view(loaders: list[ImageLoader], indices: Tensor, offset: int) -> Tensor:
    """Return one cached version of each image. Consecutive offsets give different versions."""
    versions = torch.stack([loader[indices] for loader in loaders])
    positions = torch.arange(len(indices), device=indices.device)
    return versions[(indices + offset) % len(loaders), positions]
