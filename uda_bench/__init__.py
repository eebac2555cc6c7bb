"""Unsupervised domain adaptation methods as plugins, compared under one enforced protocol."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from uda_bench.utils.constants import __version__ as __version__

# Installed, methods/ and backbones/ lie inside this package. In a checkout they lie beside it.
if not Path(__file__).with_name("methods").is_dir():
    __path__.append(str(Path(__file__).parent.parent))

# Names are imported on first use, so that help and tables do not wait for torch.
_EXPORTS = {
    "utils.memory": ["keep_freed_memory"],
    "api": ["compare", "evaluate", "export", "predict", "run"],
    "augment": ["Scheme"],
    "data.dataset": ["Dataset", "Split"],
    "data.pair": ["Pair"],
    "data.store": ["DataStore"],
    "utils.errors": ["UserError"],
    "nn": ["Domain", "Network", "Normalisation", "Output"],
    "plugins.backbone": ["Blueprint", "Layers"],
    "plugins.batch": ["Batch"],
    "plugins.method": ["Method", "OwnRate", "Setup", "Stage", "Update"],
    "plugins.options": ["option", "share_option", "weight_option"],
    "plugins.registry": [
        "register_augmentation",
        "register_backbone",
        "register_method",
        "register_optimizer",
        "register_pair",
        "register_protocol",
        "register_schedule",
        "register_validator",
    ],
    "config.protocol": ["Protocol"],
    "runs.record": ["Record"],
    "selection.validators": ["Evidence"],
    "report": ["load_results", "table", "write_report"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}

if TYPE_CHECKING:
    from uda_bench.api import compare as compare
    from uda_bench.api import evaluate as evaluate
    from uda_bench.api import export as export
    from uda_bench.api import predict as predict
    from uda_bench.api import run as run
    from uda_bench.augment import Scheme as Scheme
    from uda_bench.config.protocol import Protocol as Protocol
    from uda_bench.data.dataset import Dataset as Dataset
    from uda_bench.data.dataset import Split as Split
    from uda_bench.data.pair import Pair as Pair
    from uda_bench.data.store import DataStore as DataStore
    from uda_bench.nn import Domain as Domain
    from uda_bench.nn import Network as Network
    from uda_bench.nn import Normalisation as Normalisation
    from uda_bench.nn import Output as Output
    from uda_bench.plugins.backbone import Blueprint as Blueprint
    from uda_bench.plugins.backbone import Layers as Layers
    from uda_bench.plugins.batch import Batch as Batch
    from uda_bench.plugins.method import Method as Method
    from uda_bench.plugins.method import OwnRate as OwnRate
    from uda_bench.plugins.method import Setup as Setup
    from uda_bench.plugins.method import Stage as Stage
    from uda_bench.plugins.method import Update as Update
    from uda_bench.plugins.options import option as option
    from uda_bench.plugins.options import share_option as share_option
    from uda_bench.plugins.options import weight_option as weight_option
    from uda_bench.plugins.registry import register_augmentation as register_augmentation
    from uda_bench.plugins.registry import register_backbone as register_backbone
    from uda_bench.plugins.registry import register_method as register_method
    from uda_bench.plugins.registry import register_optimizer as register_optimizer
    from uda_bench.plugins.registry import register_pair as register_pair
    from uda_bench.plugins.registry import register_protocol as register_protocol
    from uda_bench.plugins.registry import register_schedule as register_schedule
    from uda_bench.plugins.registry import register_validator as register_validator
    from uda_bench.report import load_results as load_results
    from uda_bench.report import table as table
    from uda_bench.report import write_report as write_report
    from uda_bench.runs.record import Record as Record
    from uda_bench.selection.validators import Evidence as Evidence
    from uda_bench.utils.errors import UserError as UserError
    from uda_bench.utils.memory import keep_freed_memory as keep_freed_memory
else:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name in ("augment", "nn"):
            return import_module(f"{__name__}.{name}")
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "augment", "nn"]
