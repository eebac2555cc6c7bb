"""Plugins from single files: `--plugin FILE`."""

import hashlib
import sys
import traceback
from collections.abc import Iterable
from importlib import invalidate_caches
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from types import CodeType

from uda_bench.plugins.registry import METHODS, REGISTRIES
from uda_bench.plugins.source import find_local_modules, read_source
from uda_bench.utils.errors import UserError
from uda_bench.utils.files import StrPath, to_path_list

# For each loaded file's module, the modules in its directory that it imported first.
_local_imports: dict[str, set[str]] = {}


class SourceLoader(SourceFileLoader):
    """Never uses cached bytecode, which can miss an edit within the same second."""

    def get_code(self, fullname: str) -> CodeType:
        return compile(read_source(Path(self.path)), self.path, "exec", dont_inherit=True)


def load_plugins(files: StrPath | Iterable[StrPath]) -> None:
    for file in to_path_list(files):
        load_plugin(file)


def get_loaded_plugin_files(modules: set[str]) -> dict[str, Path]:
    """Return, by module name, the loaded files that are in `modules` or imported one."""
    names = (name for name, imports in _local_imports.items() if modules & {name, *imports})
    return {name: Path(sys.modules[name].__file__ or "") for name in names}


def load_plugin(file: StrPath) -> str:
    """Execute the current text of `file` and its local imports, and return its module name."""
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise UserError(f"There is no plugin file {file}. `uda-bench new NAME` writes one.")
    stem = path.stem.replace(".", "_")
    name = f"{stem}_{hashlib.sha256(bytes(path)).hexdigest()[:6]}"
    for stale_module in (name, *_local_imports.pop(name, ())):
        sys.modules.pop(stale_module, None)
        for registry in REGISTRIES.values():
            registry.unregister_module(stale_module)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # Last, so that its files shadow no library.
    invalidate_caches()

    loader = SourceLoader(name, str(path))
    spec = spec_from_loader(name, loader)
    assert spec is not None
    module = sys.modules[name] = module_from_spec(spec)
    imported_before = set(sys.modules)
    try:
        loader.exec_module(module)
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"{file} does not load: {format_exception(error)}") from error
    _local_imports[name] = {
        imported
        for imported, source in find_local_modules([name]).items()
        if imported not in imported_before and source.is_relative_to(path.parent)
    }
    return name


def load_method_names(file: StrPath) -> list[str]:
    """Load `file`, and return the names of the methods that it registers."""
    module = load_plugin(file)
    modules = {module, *_local_imports[module]}
    names = [name for name, plugin in METHODS.all().items() if plugin.factory.__module__ in modules]
    if not names:
        raise UserError(f'{file} registers no method. Put @register_method("name") on its class.')
    return names


def format_exception(error: Exception) -> str:
    """Format `error` on one line, with its innermost frame in a plugin's code."""
    if isinstance(error, UserError):
        return str(error)
    libraries = Path(__file__).parents[1], Path(traceback.__file__).parent
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not any(map(Path(frame.filename).is_relative_to, libraries))
        and "-packages" not in frame.filename
        and not frame.filename.startswith("<frozen")
    ]
    location = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{location}"
