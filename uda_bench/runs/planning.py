"""The record of a run that has not started."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from uda_bench.config.pair_loader import get_input_shape
from uda_bench.config.run_config import RunConfig
from uda_bench.data.dataset import Dataset
from uda_bench.data.pair import Pair, create_subset
from uda_bench.plugins.registry import METHODS
from uda_bench.runs.identity import get_code_digests, get_run_directory, get_versions
from uda_bench.runs.record import FORMAT, DatasetInfo, Record


def create_run_record(config: RunConfig, pair: Pair, results: Path) -> Record:
    """Return an unfinished record, whose `run_dir` is under `results`. Nothing is written."""
    notes = [
        *pair.notes,
        *["Scored on the same images that it adapts to."] * pair.transductive,
        *["Accuracy is the mean of each class's."] * pair.per_class,
    ]
    method_class: Any = METHODS[config.method].factory
    record = Record(
        **{name: getattr(config, name) for name in RunConfig.model_fields},
        format=FORMAT,
        requested=datetime.now(UTC),
        source=describe_dataset(pair, pair.source),
        target=describe_dataset(pair, pair.target),
        classes=list(pair.classes),
        image_shape=get_input_shape(pair, config.settings),
        per_class=pair.per_class,
        mirror_safe=pair.mirror_safe,
        class_numbers=dict(pair.class_numbers),
        uses_target_labels=method_class.uses_target == "labels",
        notes=notes,
        versions=get_versions(config),
        code=get_code_digests(config),
        environment={},
    )
    record.run_dir = str(get_run_directory(results, record))
    return record


def describe_dataset(pair: Pair, dataset: Dataset) -> DatasetInfo:
    return DatasetInfo(
        name=dataset.name,
        fingerprint=dataset.fingerprint,
        caveat=dataset.caveat,
        size=dataset.train.images.shape[1:3],
        padded=dataset.padded,
        intensity_window=dataset.intensity_window,
        train_images=len(create_subset(pair, dataset, dataset.train)),
    )
