"""A sweep's plugins as they were when it began, so that an edit cannot reach its workers."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from itertools import chain
from pathlib import Path
from typing import Self

from uda_bench.config.resolution import get_run_plugins
from uda_bench.config.run_config import RunConfig
from uda_bench.plugins import source
from uda_bench.plugins.loading import SourceLoader, get_loaded_plugin_files, load_plugins
from uda_bench.plugins.registry import REGISTRIES
from uda_bench.utils.errors import UserError


@dataclass(frozen=True)
class PluginSnapshot:
    files: tuple[Path, ...]
    modules: tuple[str, ...]  # That register plugins, and can be imported by name.
    search_path: tuple[str, ...]
    texts: tuple[tuple[Path, str], ...]

    @classmethod
    def from_configs(cls, configs: Sequence[RunConfig]) -> Self:
        used_names = {plugin.name for run in configs for plugin in get_run_plugins(run).values()}
        modules = set()
        for plugin in chain(*(registry.all().values() for registry in REGISTRIES.values())):
            module = plugin.factory.__module__
            if module == "__main__" and plugin.name in used_names:
                raise UserError(
                    f"{plugin.name} is defined in the running script or notebook, which workers "
                    "cannot import. Move it to a file and name that as a plugin, or give jobs=1."
                )
            if plugin.source and module != "__main__":
                modules.add(module)
        files = get_loaded_plugin_files(modules)
        paths = source.find_local_modules(sorted(modules | files.keys())).values()
        return cls(
            tuple(files.values()),
            tuple(sorted(modules - files.keys())),
            tuple(str(Path(entry).absolute()) for entry in sys.path),
            tuple((path, source.read_source(path)) for path in paths),
        )

    def load(self) -> None:
        source.source_snapshots.update(self.texts)
        sys.path += [entry for entry in self.search_path if entry not in sys.path]
        if _SnapshotFinder not in sys.meta_path:
            sys.meta_path.insert(sys.meta_path.index(PathFinder), _SnapshotFinder)
        load_plugins(self.files)
        for module in self.modules:
            import_module(module)


class _SnapshotFinder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: object = None, /
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin and Path(spec.origin) in source.source_snapshots:
            spec.loader = SourceLoader(name, spec.origin)
        return spec
