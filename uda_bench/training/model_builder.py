"""Build a method and its backbones from a run config."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from uda_bench.config.run_config import Precision, RunConfig
from uda_bench.config.settings import Settings
from uda_bench.data.dataset import Dataset
from uda_bench.data.loader import ImageLoader, InputStatistics, Preprocessor, get_channel_values
from uda_bench.nn import (
    Domain,
    DomainBatchNorm,
    MixedPrecision,
    Network,
    Normalisation,
    Pretrained,
    accelerate,
)
from uda_bench.nn.network import NormFactory
from uda_bench.nn.timm_models import find_cached_revision
from uda_bench.plugins.backbone import Blueprint
from uda_bench.plugins.method import ChannelStatistics, Method, Setup
from uda_bench.plugins.options import parse_options
from uda_bench.plugins.registry import BACKBONES, METHODS
from uda_bench.runs.record import DatasetInfo, Record
from uda_bench.training.device import CPU
from uda_bench.training.features import build_encoder
from uda_bench.utils.errors import UserError
from uda_bench.utils.rng import preserve_rng_state, seed_global_rngs


@dataclass(frozen=True)
class TaskSpec:
    """The properties of a pair that a method may depend on. It holds no image and no label."""

    image_shape: tuple[int, int, int]
    class_names: tuple[str, ...]
    dataset_names: tuple[str, str]  # Indexed by `Domain`.
    target_size: int


class MethodBuilder:
    """Builds a method, and implements the functions of its `Setup`.

    The method can reach this object, so it must not reference the pair or the record. A method
    that only predicts needs no `loaders` of training images, and no `source_labels`.
    """

    def __init__(
        self,
        config: RunConfig,
        task: TaskSpec,
        device: torch.device,
        load_weights: bool,
        loaders: Mapping[Domain, ImageLoader] | None = None,
        source_labels: Tensor | None = None,
    ) -> None:
        self._method_name, self._options = config.method, config.options
        self._settings, self._seed = config.settings, config.seed
        self._method_class: Any = METHODS[config.method].factory
        self._task, self._device, self._load_weights = task, device, load_weights
        self._loaders, self._source_labels = loaders, source_labels
        self._network_count = 0
        self._uses_slots = False
        self._pretrained_statistics: InputStatistics | None = None

    def build_method(self) -> Method:
        task = self._task
        setup = Setup(
            parse_options(self._method_name, self._method_class, self._options),
            len(task.class_names),
            task.image_shape,
            task.target_size,
            self._build_network,
            partial(self._iterate_batches, Domain.TARGET),
            task.class_names,
            self._get_channel_statistics,
            self._iterate_source_batches,
        )
        seed_global_rngs(self._device, self._seed, "method")
        method = self._method_class(setup).to(self._device)
        if method.uses_target == "statistics" and not list(method.buffers(recurse=False)):
            self._require_normalization_layers()  # The target has nothing else to change.
        # The method may have added a pretrained network that is not the backbone.
        self._pretrained_statistics = find_pretrained_statistics(method)
        return method

    def _build_network(self, normalization: Normalisation) -> Network:
        used_slots: set[str] = set()
        network = self._build_backbone(
            _record_slot_use(normalization, used_slots), self._load_weights
        )
        self._network_count += 1
        if statistics := find_pretrained_statistics(network):
            self._pretrained_statistics = statistics
            used_slots &= {"convolutions", "deep"}  # Only these are inside the pretrained body.
        self._uses_slots = bool(used_slots)
        if normalization.convolutions is not DomainBatchNorm:
            self._require_normalization_layers()
        return network.to(self._device)

    def _require_normalization_layers(self) -> None:
        if not self._uses_slots:
            raise UserError(
                f"{self._method_name} works through normalisation layers, and the backbone "
                f"{self._settings.backbone} takes none from blueprint.normalisation. "
                "Choose one with batch norm, such as compact or a ResNet."
            )

    def _build_backbone(self, normalization: Normalisation, load_weights: bool) -> Network:
        shape, class_count = self._task.image_shape, len(self._task.class_names)
        with preserve_rng_state(CPU):
            seed_global_rngs(CPU, self._seed, "network", self._network_count)
            return build_backbone(self._settings, shape, class_count, normalization, load_weights)

    def _get_input_statistics(self, domain: Domain) -> InputStatistics | None:
        pretrained = self._pretrained_statistics
        if not self._network_count:  # Only a built backbone tells whether it is pretrained.
            pretrained = find_pretrained_statistics(self._build_backbone(Normalisation(), False))
        return pretrained or self._settings.input_statistics.get(self._task.dataset_names[domain])

    def _get_channel_statistics(self, domain: Domain) -> ChannelStatistics | None:
        if not (statistics := self._get_input_statistics(domain)):
            return None
        mean, std = (get_channel_values(values, self._task.image_shape[0]) for values in statistics)
        return mean, std

    def _iterate_batches(self, domain: Domain) -> Iterator[tuple[Tensor, Tensor]]:
        if self._loaders:
            statistics = self._get_input_statistics(domain)
            yield from self._loaders[domain].copy_with_statistics(statistics).iterate_batches()

    def _iterate_source_batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        for indices, images in self._iterate_batches(Domain.SOURCE):
            assert self._source_labels is not None
            yield images, self._source_labels[indices]


def build_prediction_method(
    record: Record, input_shape: tuple[int, int, int], device: torch.device
) -> Method:
    """Build the method of a finished run without its data or its pretrained weights."""
    assert record.target.train_images
    dataset_names = record.source.name, record.target.name
    class_names = tuple(record.classes)
    task = TaskSpec(input_shape, class_names, dataset_names, record.target.train_images)
    return MethodBuilder(record, task, device, load_weights=False).build_method()


def build_backbone(
    settings: Settings,
    image_shape: tuple[int, int, int],
    class_count: int,
    normalization: Normalisation,
    load_weights: bool,
) -> Network:
    blueprint = Blueprint(
        image_shape,
        class_count,
        normalization,
        argument=settings.backbone.partition(":")[2],
        frozen=settings.frozen,
        bottleneck=settings.bottleneck,
        weights=None if settings.encoder else settings.weights,
        load_weights=load_weights,
    )
    return BACKBONES[settings.backbone].factory(blueprint)


def check_backbone(record: Record) -> None:
    """Load the pretrained weights once, so that a failure is reported before any run starts."""
    settings = record.settings
    if settings.encoder:
        # A run whose features are cached needs no encoder, and so does not wait for timm's import.
        if settings.weights or not find_cached_revision(settings.encoder):
            build_encoder(settings, CPU)
    elif ":" in settings.backbone:
        with preserve_rng_state(CPU):
            build_backbone(settings, record.image_shape, 2, Normalisation(), load_weights=True)


def apply_runtime_optimizations(method: Method, precision: Precision) -> Method:
    """Switch `method` in place to the tuned kernels, `precision` and the channels-last layout."""
    accelerate(method)
    for module in method.modules():
        if isinstance(module, MixedPrecision):
            module.reduced_precision = precision == "bfloat16"
    return method.to(memory_format=torch.channels_last)


def find_pretrained_statistics(model: nn.Module) -> InputStatistics | None:
    """Return the input statistics of the first pretrained network in `model`, if it has one."""
    bodies = (module for module in model.modules() if isinstance(module, Pretrained))
    return next((body.statistics for body in bodies), None)


def create_preprocessor(
    settings: Settings,
    image_shape: tuple[int, int, int],
    dataset: Dataset | DatasetInfo,
    method: Method | None,
) -> Preprocessor:
    """Return the preprocessor of `dataset`. A pretrained network's statistics take precedence."""
    pretrained = find_pretrained_statistics(method) if method else None
    statistics = pretrained or settings.input_statistics.get(dataset.name)
    return Preprocessor(image_shape, statistics, dataset.padded, settings.margin)


def _record_slot_use(normalization: Normalisation, used_slots: set[str]) -> Normalisation:
    """Wrap each factory of `normalization`, so that a call adds its slot to `used_slots`."""

    def create_layer(slot: str, factory: NormFactory, channels: int) -> nn.Module:
        used_slots.add(slot)
        return factory(channels)

    factories = vars(normalization).items()
    return Normalisation(
        **{slot: partial(create_layer, slot, factory) for slot, factory in factories if factory}
    )
