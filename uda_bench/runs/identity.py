"""What makes two runs the same: their request, and the versions of their components.

A built-in component has only its declared version while its code is the code that the golden losses
were last checked with. Any other code, whether a plugin or an edit to the checkout, adds a digest.
So an upgrade reuses runs, and an edit retrains them.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from pathlib import Path

from uda_bench.config.resolution import find_overrides, get_model_plugins, get_run_plugins
from uda_bench.config.run_config import RunConfig
from uda_bench.plugins.source import SourceFile, combine_digests, get_imported_file
from uda_bench.runs.migrations import migrate_plugin_versions
from uda_bench.runs.record import Record
from uda_bench.utils.errors import UserError

# Increment this with any change to the core that alters a run's weights or scores.
TRAINING_VERSION = 2
# Increment this when a frozen encoder's features, or the way that a run samples them, change.
ENCODING_VERSION = 1

# By module, the syntax digest of the code that last passed `make golden`.
VERIFIED_DIGESTS_FILE = Path(__file__).with_name("verified_digests.json")

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# The parts of the core that compute a run's weights and scores.
_TRAINING_CODE_PATTERNS = (
    *("augment/*.py", "kernels/*.py", "nn/*.py", "optim/*.py", "training/*.py"),
    *("config/pair_loader.py", "data/catalog.py", "data/custom_pair.py", "data/dataset.py"),
    *("data/loader.py", "data/pair.py", "data/resizing.py", "data/sampler.py", "data/store.py"),
    *("data/images/*decoding.py", "data/images/intensity.py"),
    *("plugins/backbone.py", "plugins/batch.py", "plugins/method.py"),
    *("selection/validators.py", "utils/rng.py"),
)


def get_versions(config: RunConfig) -> dict[str, str]:
    """Return the version of each component of a run, for `Record.versions`."""
    versions = {"training": _format_version(TRAINING_VERSION, get_training_files())}
    for component, plugin in get_run_plugins(config).items():
        versions[component] = _format_version(plugin.version, plugin.source)
    if config.settings.encoder:
        versions["encoding"] = str(ENCODING_VERSION)
    return versions | get_weights_digest(config)


def get_code_digests(config: RunConfig) -> dict[str, str]:
    """Return the training version and each plugin's source text digest, for `Record.code`."""
    digests = {
        component: combine_digests(file.text_digest for file in plugin.source)
        for component, plugin in get_run_plugins(config).items()
        if plugin.source
    }
    return {"training": str(TRAINING_VERSION)} | digests | get_weights_digest(config)


def find_changed_model_plugins(record: Record) -> list[str]:
    """Return the method and the backbone of `record`, if their current version is another."""
    plugins, recorded = get_model_plugins(record), dict(record.versions)
    current = {name: _format_version(p.version, p.source) for name, p in plugins.items()}
    code = {name: combine_digests(f.text_digest for f in p.source) for name, p in plugins.items()}
    migrate_plugin_versions([(recorded, record.code), (current, code)])
    return list(find_overrides(current, recorded))


def compute_identity(record: Record, default_options: Mapping[str, object]) -> str:
    """Return a key that is equal for equal runs, whichever release recorded them.

    Defaults are left out, so that a new setting or option changes no existing identity.
    """
    settings = record.settings.model_dump(mode="json", exclude_defaults=True)
    options = find_overrides(record.options, default_options)
    values = _describe_request(record), settings, options, record.versions
    return json.dumps(values, sort_keys=True)


def get_run_directory(results: Path, record: Record) -> Path:
    """Return the directory of a new run. Its name covers defaults too, as they may change."""
    request = _describe_request(record), record.settings.model_dump(mode="json"), record.options
    digests = f"{_compute_digest(request)}-{_compute_digest(record.versions)}"
    return results / record.pair / record.method / f"{record.protocol}-seed{record.seed}-{digests}"


def get_training_files() -> list[SourceFile]:
    return [get_imported_file(module, path) for module, path in _find_training_modules().items()]


def _describe_request(record: Record) -> dict[str, object]:
    names = {"method", "pair", "protocol", "protocol_version", "seed", "precision", "classes"}
    if record.trial is not None:
        names |= {"trial", "tuning", "variant"}
    fingerprints = record.source.fingerprint, record.target.fingerprint
    return record.model_dump(mode="json", include=names) | {"data": fingerprints}


@cache
def _find_training_modules() -> dict[str, Path]:
    paths = [path for glob in _TRAINING_CODE_PATTERNS for path in _PACKAGE_DIRECTORY.glob(glob)]
    modules = (path.relative_to(_PACKAGE_DIRECTORY.parent).with_suffix("").parts for path in paths)
    names = (".".join(parts).removesuffix(".__init__") for parts in modules)
    return dict(zip(names, paths, strict=True))


@cache
def _load_verified_digests() -> dict[str, str]:
    return json.loads(VERIFIED_DIGESTS_FILE.read_bytes())


def _format_version(declared_version: int, files: Iterable[SourceFile]) -> str:
    digests = {file.module: file.syntax_digest for file in files}
    if digests.items() <= _load_verified_digests().items():
        return str(declared_version)
    return f"{declared_version}+{combine_digests(digests.values())}"


def get_weights_digest(config: RunConfig) -> dict[str, str]:
    if not (file := config.settings.weights):
        return {}
    if ":" not in config.settings.backbone and not config.settings.encoder:
        raise UserError("--weights is for a pretrained backbone, such as timm:resnet50.")
    if not (path := Path(file)).is_file():
        raise UserError(f"There is no weights file {file}.")
    return {f"weights {file}": _compute_file_digest(path, path.stat().st_ctime_ns)}


@lru_cache
def _compute_file_digest(path: Path, _change_time: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _compute_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]
