"""The source files behind a plugin, and digests that detect an edit to them."""

import ast
import hashlib
import sys
import sysconfig
import tokenize
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

_LIBRARY_DIRECTORY_NAMES = {"site-packages", "dist-packages"}
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))

# In a sweep's worker, the text that each file had when the sweep began.
source_snapshots: dict[Path, str] = {}


@dataclass(frozen=True)
class SourceFile:
    module: str
    path: Path | None  # None for code without a file, such as a notebook's.
    text: str

    @cached_property
    def syntax_digest(self) -> str:
        """A digest that ignores comments, docstrings and formatting."""
        tree = ast.parse(self.text)
        for node in ast.walk(tree):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                node.body = node.body[ast.get_docstring(node, clean=False) is not None :]
        # ast.unparse changes less between Python versions than ast.dump.
        return combine_digests([ast.unparse(tree)])

    @cached_property
    def text_digest(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()


# By module name: the module's spec, and its file as it was when that spec was first seen.
_imported_files: dict[str, tuple[object, SourceFile]] = {}


def combine_digests(digests: Iterable[str]) -> str:
    return hashlib.sha256("".join(sorted(digests)).encode()).hexdigest()[:16]


def collect_source_files(factory: Callable[..., Any]) -> tuple[SourceFile, ...]:
    """Return the files of `factory`, its base classes and their local imports, except the core."""
    module = factory.__module__
    if _is_core_module(module):
        return ()
    if not Path(getattr(sys.modules.get(module), "__file__", "")).is_file():
        # There is no text to compare, so each definition counts as new code.
        return (SourceFile(module, None, str(uuid.uuid4().int)),)
    roots = [ancestor.__module__ for ancestor in getattr(factory, "__mro__", [factory])]
    paths = find_local_modules([name for name in roots if not name.startswith("torch.")])
    return tuple(get_imported_file(name, path) for name, path in paths.items())


def get_imported_file(module: str, path: Path) -> SourceFile:
    """Return the text that Python is running, which an edit changes only after a reload."""
    spec = getattr(sys.modules.get(module), "__spec__", None)
    cached_spec, file = _imported_files.get(module, (None, None))
    if file is None or spec is None or cached_spec is not spec:
        text = read_source(path)
        if file is None or (file.path, file.text) != (path, text):
            file = SourceFile(module, path, text)
        _imported_files[module] = spec, file
    return file


def find_local_modules(roots: list[str]) -> dict[str, Path]:
    """Return `roots` and their transitive imports, except libraries and the core."""
    root_packages = {name.partition(".")[0] for name in roots}
    paths: dict[str, Path] = {}
    pending = list(roots)
    while pending:
        name = pending.pop()
        if name in paths or _is_core_module(name) or not (path := _find_module_path(name)):
            continue
        if _LIBRARY_DIRECTORY_NAMES.intersection(path.parts):
            if name.partition(".")[0] not in root_packages:
                continue
        elif path.is_relative_to(_STANDARD_LIBRARY):
            continue
        paths[name] = path
        pending += _iterate_imports(name, path)
    return paths


def read_source(path: Path) -> str:
    if path in source_snapshots:
        return source_snapshots[path]
    with tokenize.open(path) as file:
        return file.read()


def _is_core_module(name: str) -> bool:
    package, _, submodule = name.partition(".")
    return package == "uda_bench" and not submodule.startswith(("methods.", "backbones."))


def _find_module_path(name: str) -> Path | None:
    """Locate a module's Python source without importing it."""
    if name in sys.modules:
        origin = getattr(sys.modules[name], "__file__", None)
    else:
        package, *parts = name.split(".")
        spec = sys.modules[package].__spec__ if package in sys.modules else find_spec(package)
        for part in parts:
            search_path = list(spec.submodule_search_locations or []) if spec else []
            spec = PathFinder.find_spec(part, search_path)
        origin = spec.origin if spec else None
    return Path(origin) if origin and origin.endswith(".py") else None


def _iterate_imports(name: str, path: Path) -> Iterator[str]:
    """Yield every name that the module imports, in any scope. Some are not modules."""
    parent = name.rpartition(".")[0]
    package = name if path.name == "__init__.py" else parent
    if parent:
        yield parent
    for node in ast.walk(ast.parse(read_source(path))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)
