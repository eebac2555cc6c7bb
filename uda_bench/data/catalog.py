"""The built-in pairs."""

from collections.abc import Callable, Sequence
from itertools import permutations
from typing import Any

from uda_bench.data.dataset import Dataset
from uda_bench.data.pair import Pair
from uda_bench.data.published.datasets import DATASET_SPECS
from uda_bench.data.published.domainnet import DOMAINNET_IMAGE_COUNTS, drop_test_only_classes
from uda_bench.data.published.photos import OFFICE_31, OFFICE_HOME
from uda_bench.data.store import DataStore
from uda_bench.plugins.registry import register_pair
from uda_bench.utils.errors import create_unknown_name_error
from uda_bench.utils.names import expand_patterns

_DIGIT_DESCRIPTIONS = {
    "usps": "USPS handwriting",
    "mnist": "MNIST handwriting",
    "svhn": "SVHN house numbers",
    "syndigits": "Syn-Digits renderings",
    "mnistm": "MNIST-M (MNIST blended into photos)",
    "fonts": "rendered fonts (embedded)",
    "optdigits": "8x8 handwriting (embedded)",
}
_MIXED_POLARITY_DATASETS = {"svhn", "syndigits", "mnistm"}
_CIFAR_STL_CLASSES = [name for name in DATASET_SPECS["cifar10"].classes if name != "frog"]

# Maps the name of a dataset or of a built-in pair to the datasets that it needs.
_required_datasets: dict[str, tuple[str, ...]] = {name: (name,) for name in DATASET_SPECS}


def is_photo_pair(pair: str) -> bool:
    """Return whether `pair` is a built-in photo benchmark, without reading any data."""
    return any(DATASET_SPECS[name].photo_directory for name in _required_datasets.get(pair, ()))


def list_builtin_pairs() -> list[str]:
    """Return the names in registration order, without importing any installed plugin."""
    return [name for name in _required_datasets if name not in DATASET_SPECS]


def resolve_dataset_names(names: Sequence[str]) -> list[str]:
    """Expand the patterns and built-in pairs in `names` to datasets, and remove duplicates."""
    names = expand_patterns("dataset or built-in pair", names, _required_datasets)
    for name in names:
        if name not in _required_datasets:
            raise create_unknown_name_error("dataset", name, DATASET_SPECS)
    return list(dict.fromkeys(dataset for name in names for dataset in _required_datasets[name]))


def _register_builtin_pair(
    name: str,
    source: str,
    target: str,
    description: str,
    prepare_source: Callable[[Dataset], Dataset] = lambda source: source,
    **pair_keywords: Any,
) -> None:
    _required_datasets[name] = source, target

    @register_pair(name, description)
    def load_pair(store: DataStore) -> Pair:
        # Load the source first, so that a missing source fails before the target downloads.
        return Pair(prepare_source(store.load(source)), store.load(target), **pair_keywords)


_register_builtin_pair(
    "synsigns-gtsrb", "synsigns", "gtsrb", "Synthetic traffic signs to photographed ones"
)
for _name, _source, _target, _description in [
    ("cifar-stl", "cifar10", "stl10", "CIFAR-10 to STL-10, on their nine shared classes"),
    ("stl-cifar", "stl10", "cifar10", "STL-10 to CIFAR-10, on their nine shared classes"),
]:
    _register_builtin_pair(
        _name, _source, _target, _description, classes=_CIFAR_STL_CLASSES, mirror_safe=True
    )
for _source, _target in permutations(_DIGIT_DESCRIPTIONS, 2):
    _register_builtin_pair(
        f"{_source}-{_target}",
        _source,
        _target,
        f"Digits: {_DIGIT_DESCRIPTIONS[_source]} to {_DIGIT_DESCRIPTIONS[_target]}",
        mixed_polarity=not _MIXED_POLARITY_DATASETS.isdisjoint((_source, _target)),
    )

_PHOTO_PAIR_KEYWORDS: dict[str, Any] = {"photos": True, "mirror_safe": True, "transductive": True}
for _split_name in ("validation", "test"):
    _description = f"VisDA-2017: renderings of 3D models to the photos of its {_split_name} set"
    _register_builtin_pair(
        f"visda-{_split_name}",
        "visda/train",
        f"visda/{_split_name}",
        _description,
        per_class=True,
        **_PHOTO_PAIR_KEYWORDS,
    )
_DEVELOPMENT_NOTE = (
    "Office-31 is the development benchmark: the defaults for photos were chosen on its "
    "target labels."
)
for _benchmark, _title, _domains, _notes in [
    ("officehome", "Office-Home", OFFICE_HOME, ()),
    ("office31", "Office-31", OFFICE_31, (_DEVELOPMENT_NOTE,)),
]:
    for _source, _target in permutations(_domains, 2):
        _register_builtin_pair(
            f"{_benchmark}-{_source}-{_target}",
            f"{_benchmark}/{_source}",
            f"{_benchmark}/{_target}",
            f"{_title}: {_domains[_source][0]} to {_domains[_target][0]}",
            notes=_notes,
            **_PHOTO_PAIR_KEYWORDS,
        )
for _source, _target in permutations(DOMAINNET_IMAGE_COUNTS, 2):
    _register_builtin_pair(
        f"domainnet-{_source}-{_target}",
        f"domainnet/{_source}",
        f"domainnet/{_target}",
        f"DomainNet: {_source} to {_target}",
        drop_test_only_classes,
        photos=True,
        mirror_safe=True,
    )
