"""A few numbers for each built-in component, which change when its algorithm does."""

import json
from collections import Counter
from contextlib import chdir
from dataclasses import fields
from functools import partial
from itertools import product
from math import isclose, nan
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import torch

from tests.golden.probes import PROBE, register_probes
from tests.support.pretrained import create_pretrained_weights
from uda_bench import Dataset, Domain, Pair, Split
from uda_bench.augment import apply
from uda_bench.config.resolution import complete_options, resolve_run_config
from uda_bench.config.settings import Settings
from uda_bench.data.published.datasets import DATASET_SPECS
from uda_bench.plugins.registry import (
    AUGMENTATIONS,
    BACKBONES,
    METHODS,
    OPTIMIZERS,
    PAIRS,
    SCHEDULES,
)
from uda_bench.runs.identity import ENCODING_VERSION, TRAINING_VERSION, get_training_files
from uda_bench.testing.contract import create_toy_dataset
from uda_bench.training.device import CPU
from uda_bench.training.optimization import compute_lr_multiplier
from uda_bench.training.trainer import Trainer

GOLDEN_FILE = Path(__file__).with_name("losses.json")
# (relative, absolute). Wide enough for another instruction set, and narrow enough for a 2% change.
TRAINING_TOLERANCES, AUGMENTATION_TOLERANCES = (5e-3, 1e-6), (0, 1e-4)
SETTINGS = {
    **dict.fromkeys(["backbone", "augment", "optimiser", "schedule"], PROBE),
    **{"steps": 6, "batch_size": 8, "learning_rate": 0.02},
}


def create_toy_pair(side=16, **properties):
    return Pair(create_toy_dataset("a", 0, side), create_toy_dataset("b", 1, side), **properties)


def measure_run(prefix, method=PROBE, options=None, side=16, cache=None, **settings):
    """Return each loss, each module's weight update and the predictions' norm after a short run."""
    with register_probes():
        config = resolve_run_config(
            method, "fonts-optdigits", "quick", 0, "float32", options or {}, SETTINGS | settings
        )
        trainer = Trainer(config, create_toy_pair(side), CPU, load_weights=False, cache=cache)
        initial = {name: weight.clone() for name, weight in trainer.method.named_parameters()}
        for _ in range(config.settings.steps):
            trainer.run_step()
    values = Counter(trainer.take_mean_losses())
    with torch.no_grad():
        for name, weight in trainer.method.named_parameters():
            values[f"update of {name.partition('.')[0]}"] += (weight - initial[name]).abs().sum()
        images = trainer.create_loader(trainer.subsets.target_sample)[torch.arange(16)]
        values["logit norm"] = trainer.method.eval().predict(images, Domain.TARGET).logits.norm()
    return {f"{prefix}: {name}": float(value) for name, value in values.items()}


def measure_method(name):
    """Run with no image masked, with some masked, and with each discrete option changed."""
    defaults = complete_options(name, {})
    thresholds = [option for option in defaults if "threshold" in option]
    options = defaults | dict.fromkeys(thresholds, 0)
    values = measure_run("unmasked", name, options)
    # The first is about the median confidence. The second is for thresholds relative to the mean.
    for threshold in (0.37, 1) if thresholds else ():
        values |= measure_run(f"{threshold=}", name, options | dict.fromkeys(thresholds, threshold))
    changes = {option: not value for option, value in defaults.items() if isinstance(value, bool)}
    for field in fields(METHODS[name].factory.Options):
        if isinstance(choices := field.metadata.get("search"), list):
            changes[field.name] = next(choice for choice in choices if choice != field.default)
    return values | (measure_run("other options", name, options | changes) if changes else {})


def measure_backbone(name):
    settings = {"backbone": name.replace("NAME", "test_resnet"), "steps": 1, "batch_size": 4}
    sides = {"timm:NAME": [64], "compact": [16, 128], "deep": [16, 128]}.get(name, [16, 32, 40])
    runs = (measure_run(side, side=side, **settings) for side in sides)
    return {key: value for run in runs for key, value in run.items()}


def measure_optimizer(name):
    settings = {"optimiser": name, "weight_decay": 0.1, "learning_rate": 0.002}
    nesterov = measure_run("nesterov", nesterov=True, **settings) if name == "sgd" else {}
    return measure_run("decay", **settings) | nesterov


def measure_schedule(name):
    settings = Settings(**SETTINGS | {"schedule": name})
    return {str(step): compute_lr_multiplier(settings, step, 10) for step in range(10)}


def measure_training_loop():
    statistics = {"a": (0.3, 0.2), "b": (0.4, 0.3)}
    return (
        measure_run("default")
        | measure_run("warmup and drop", warmup=0.3, drops=[0.6])
        | measure_run("clipping", max_gradient_norm=0.1)
        | measure_run("crop", margin=2, input_statistics=statistics, source_validation="test")
    )


def measure_encoding():
    with TemporaryDirectory() as directory, chdir(directory):
        settings = {"encoder": "test_vit", "weights": create_pretrained_weights("test_vit")[1]}
        settings |= {"backbone": "mlp", "augment": "photo", "image_size": 32, "cached_views": 2}
        return measure_run("features", side=32, cache=Path(directory), **settings)


def measure_augmentation(name):
    """Return random projections of each view, which unlike a norm average no change away."""
    generator = torch.Generator().manual_seed(0)
    images, *directions = torch.randn(3, 8, 3, 16, 16, generator=generator)
    values = {}
    for flag in (False, True):
        pair = create_toy_pair(mirror_safe=flag, mixed_polarity=flag, photos=flag)
        scheme = AUGMENTATIONS[name].factory(pair)
        for domain, weak in product(Domain, (False, True)):
            view = apply(scheme.transforms(domain, weak), images.clone(), generator)
            for index, direction in enumerate(directions):
                projection = float((view * direction).sum() / direction.norm())
                values[f"{domain.name} {weak=} {flag=} {index}"] = projection
    return values


def measure_pair(name):
    """Return the properties that affect training. Fingerprints cover the images."""

    def load_stand_in(dataset):
        split = create_toy_dataset(dataset, 0, count=3).train
        classes = DATASET_SPECS[dataset].classes or "abc"
        return Dataset(dataset, classes, Split(split.images, split.labels))

    pair = PAIRS[name].factory(SimpleNamespace(load=load_stand_in))
    flags = pair.mirror_safe, pair.mixed_polarity, pair.photos, pair.per_class
    code = sum(2**index for index, flag in enumerate(flags) if flag)
    return {"flags": code, "classes": len(pair.classes)}


# By component: its version followed by the training loop's, and the function that measures it.
CASES = {
    "training": ([TRAINING_VERSION], measure_training_loop),
    "encoding": ([ENCODING_VERSION, TRAINING_VERSION], measure_encoding),
} | {
    f"{registry.kind} {name}": ([plugin.version, TRAINING_VERSION], partial(measure, name))
    for registry, measure in (
        (METHODS, measure_method),
        (BACKBONES, measure_backbone),
        (OPTIMIZERS, measure_optimizer),
        (SCHEDULES, measure_schedule),
        (AUGMENTATIONS, measure_augmentation),
        (PAIRS, measure_pair),
    )
    for name, plugin in sorted(registry.all().items())
}


def load_golden_cases():
    return json.loads(GOLDEN_FILE.read_bytes())


def find_changed_values(component, actual, expected):
    is_augmentation = component.startswith("augmentation")
    relative, absolute = AUGMENTATION_TOLERANCES if is_augmentation else TRAINING_TOLERANCES
    return sorted(
        name
        for name in actual.keys() | expected.keys()
        if not isclose(
            actual.get(name, nan), expected.get(name, nan), rel_tol=relative, abs_tol=absolute
        )
    )


def compute_source_digests():
    plugins = [*METHODS.all().values(), *BACKBONES.all().values()]
    files = [*get_training_files(), *(file for plugin in plugins for file in plugin.source)]
    return {f.module: f.syntax_digest for f in files if f.module.startswith("uda_bench.")}
