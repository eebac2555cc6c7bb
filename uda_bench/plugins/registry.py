"""The registries that map names to plugins of each kind."""

import inspect
import pkgutil
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any

from uda_bench.plugins.source import SourceFile, collect_source_files
from uda_bench.utils import console
from uda_bench.utils.errors import UserError, create_unknown_name_error

ENTRY_POINT_GROUP = "uda_bench.plugins"
# A backbone registered as "timm:NAME" matches timm:resnet50 and any other name with that prefix.
ARGUMENT_SUFFIX = ":NAME"


@dataclass(frozen=True)
class Plugin:
    name: str
    factory: Callable[..., Any]
    version: int
    description: str
    details: str  # The rest of its docstring: for a method, how it departs from its paper.
    source: tuple[SourceFile, ...]  # Empty for a plugin that is part of the core.


class Registry:
    """The plugins of one kind. Importing `builtin_module` registers the built-in ones."""

    def __init__(self, kind: str, builtin_module: str) -> None:
        self.kind = kind
        self._builtin_module = builtin_module
        self._plugins: dict[str, Plugin] = {}

    def register[Factory: Callable[..., Any]](
        self, name: str, description: str = "", *, version: int = 1
    ) -> Callable[[Factory], Factory]:
        """Register the decorated class or function, described by default by its docstring.

        Increment `version` when the algorithm changes, so that earlier runs are not reused.
        """
        validate_plugin_name(name.removesuffix(ARGUMENT_SUFFIX) if self is BACKBONES else name)

        def add_plugin(factory: Factory) -> Factory:
            if not factory.__module__.startswith(self._builtin_module):
                self._import_builtin()  # So that a name conflict is reported for this plugin.
            existing = self._plugins.get(name)
            if existing and _format_origin(existing.factory) != _format_origin(factory):
                raise UserError(
                    f"The {self.kind} name {name!r} is taken by "
                    f"{_format_origin(existing.factory)}. "
                    f"Register {_format_origin(factory)} under another name."
                )
            text = description or inspect.cleandoc(factory.__doc__ or "")
            summary, _, details = (" ".join(part.split()) for part in text.partition("\n\n"))
            source = collect_source_files(factory)
            self._plugins[name] = Plugin(name, factory, version, summary, details, source)
            return factory

        return add_plugin

    def __getitem__(self, name: str) -> Plugin:
        family, _, argument = name.partition(":")
        key = family + ARGUMENT_SUFFIX if argument else name
        if not (plugin := self._plugins.get(key) or self.all().get(key)):
            raise self.create_lookup_error(name)
        return plugin

    def create_lookup_error(self, name: str) -> UserError:
        error = create_unknown_name_error(self.kind, name, sorted(self.all()))
        return UserError(f"{error}\nTo use one of your own, register it in a --plugin file.")

    def all(self) -> dict[str, Plugin]:
        self._import_builtin()
        _import_entry_points()
        return dict(self._plugins)

    def unregister_module(self, module: str) -> None:
        """Remove the plugins that `module` registered, before it is loaded again."""
        self._plugins = {
            name: plugin
            for name, plugin in self._plugins.items()
            if plugin.factory.__module__ != module
        }

    def _import_builtin(self) -> None:
        package = import_module(self._builtin_module)
        for module in pkgutil.iter_modules(getattr(package, "__path__", [])):
            import_module(f"{self._builtin_module}.{module.name}")


def validate_plugin_name(name: str) -> None:
    """Require a name that is safe in command lines and directory names on any system."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_+-]{0,47}", name):
        raise UserError(
            f"{name!r} cannot name a plugin. Use up to 48 letters, digits, '-', '_' and '+', "
            "starting with a letter or digit."
        )


def _format_origin(factory: Callable[..., Any]) -> str:
    return f"{factory.__module__}.{factory.__qualname__}"


@cache
def _import_entry_points() -> None:
    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        try:
            entry_point.load()
        except Exception as error:  # One broken package must not disable the rest.
            console.log_warning(f"Skipping the installed plugin {entry_point.value}: {error!r}")


METHODS = Registry("method", "uda_bench.methods")
BACKBONES = Registry("backbone", "uda_bench.backbones")
PAIRS = Registry("pair", "uda_bench.data.catalog")
PROTOCOLS = Registry("protocol", "uda_bench.config.builtin_protocols")
AUGMENTATIONS = Registry("augmentation", "uda_bench.augment.builtin")
VALIDATORS = Registry("validator", "uda_bench.selection.validators")
OPTIMIZERS = Registry("optimizer", "uda_bench.optim.optimizers")
SCHEDULES = Registry("schedule", "uda_bench.optim.schedules")
REGISTRIES = {
    f"{registry.kind}s": registry
    for registry in (
        METHODS,
        BACKBONES,
        PAIRS,
        PROTOCOLS,
        AUGMENTATIONS,
        VALIDATORS,
        OPTIMIZERS,
        SCHEDULES,
    )
}

register_method = METHODS.register
register_backbone = BACKBONES.register
register_pair = PAIRS.register
register_protocol = PROTOCOLS.register
register_augmentation = AUGMENTATIONS.register
register_validator = VALIDATORS.register
register_optimizer = OPTIMIZERS.register
register_schedule = SCHEDULES.register
