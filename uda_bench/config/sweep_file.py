"""A sweep's configuration, from command-line options, Python keywords or a TOML file."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from uda_bench.config.settings import Settings
from uda_bench.plugins.loading import load_plugins
from uda_bench.plugins.registry import PAIRS
from uda_bench.utils.errors import UserError, create_unknown_name_error, format_validation_error
from uda_bench.utils.files import StrPath, read_toml
from uda_bench.utils.names import expand_patterns, split_names

MAX_TRIAL_COUNT = 1_000
BUILTIN_SWEEPS_DIRECTORY = Path(__file__).with_name("sweeps")


def _reject_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"Expected an integer, got {value}")
    return value


Integer = Annotated[int, BeforeValidator(_reject_boolean)]
Names = Annotated[list[str], BeforeValidator(split_names)]
Paths = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]


class GridConfig(BaseModel):
    """Every method and variant, on every pair, under every combination of settings."""

    model_config = ConfigDict(extra="forbid")

    methods: Names = []
    pairs: Names = []
    augment: Names = []
    # For each method, a value or a list of values for some of its options.
    options: dict[str, dict[str, Any]] = {}
    # The values to sweep for each overridden setting. `Settings` validates them.
    settings: dict[str, list[Any]] = {}
    protocol: str = "quick"
    source: Paths = []
    target: str | None = None
    target_test: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _collect_settings(cls, values: Any) -> Any:
        """Accept any setting as a key of its own, or inside `settings`."""
        if not isinstance(values, dict):
            return values
        if not isinstance(values.get("settings", {}), Mapping):
            raise ValueError(f"settings must map names to values, got {values['settings']!r}")
        values = dict(values)
        settings = {key.replace("-", "_"): v for key, v in values.pop("settings", {}).items()}
        for name in settings:
            if name not in Settings.model_fields:
                raise create_unknown_name_error("setting", name, Settings.model_fields)
        for name in values.keys() & Settings.model_fields.keys():
            if name in settings:
                raise ValueError(f"The setting {name} is given twice")
            settings[name] = values.pop(name)
        if "augment" in settings:
            values["augment"] = settings.pop("augment")
        swept = {name: _to_value_list(name, v) for name, v in settings.items() if v is not None}
        return values | {"settings": swept}


class SweepConfig(GridConfig):
    """One grid, or several `rows` that each override parts of it."""

    rows: list[GridConfig] = []
    seeds: Integer | list[Integer] = 3
    seed: Integer = 0  # The first seed, where `seeds` is a count.
    trials: Integer | None = Field(default=None, ge=1, le=MAX_TRIAL_COUNT)
    rank_by: str | None = None
    plugins: Paths = []

    @classmethod
    def from_file(cls, file: StrPath | None, overrides: Mapping[str, Any]) -> Self:
        """Read `file`, load the plugins, and expand the patterns among the pairs.

        `overrides` replace the file's values, and filter the lists that a row sets.
        """
        overrides = {name: value for name, value in overrides.items() if value is not None}
        requested = cls._from_values(overrides, Path(), "")
        if file is None:
            load_plugins(requested.plugins)
            requested._expand_pairs()
            return requested
        path = _find_sweep_file(file)
        sweep = cls._from_values(read_toml(path), path.parent, f"{path} is not a valid sweep. ")
        plugins = sweep.plugins + requested.plugins
        load_plugins(plugins)
        # A pair pattern needs only one of its matches to remain after filtering.
        requested_matches = {
            "methods": {name: [name] for name in requested.methods},
            "pairs": {name: _match_pairs([name]) for name in requested.pairs},
            "augment": {name: [name] for name in requested.augment},
        }
        sweep._expand_pairs()
        requested._expand_pairs()
        file_methods = sweep.all_methods
        changes = {name: getattr(requested, name) for name in requested.model_fields_set}
        rows = [row for row in sweep.rows if _override_row(row, changes)]
        if sweep.rows and not rows:
            raise UserError(f"No row of {path} is left to run.")
        changes |= _merge_mappings(sweep, requested)
        sweep = sweep.model_copy(update=changes | {"rows": rows, "plugins": plugins})
        for key, matches_by_name in requested_matches.items():
            remaining = {name for grid in sweep.grids for name in getattr(grid, key)}
            for name, matches in matches_by_name.items():
                if remaining.isdisjoint(matches):
                    raise UserError(f"No row of {path} that is left has {name}.")
        # The file may set options for a method that the overrides filter out.
        for method in file_methods - sweep.all_methods - requested.options.keys():
            for grid in sweep._top_level_and_rows:
                grid.options.pop(method, None)
        return sweep

    @property
    def grids(self) -> list[GridConfig]:
        shared = {name: getattr(self, name) for name in GridConfig.model_fields}
        return [
            GridConfig.model_construct(
                **shared | row.model_dump(exclude_unset=True) | _merge_mappings(self, row)
            )
            for row in self.rows or [GridConfig()]
        ]

    @property
    def all_methods(self) -> set[str]:
        return {method for grid in self.grids for method in grid.methods}

    @property
    def all_seeds(self) -> list[int] | range:
        if isinstance(self.seeds, int):
            return range(self.seed, self.seed + self.seeds)
        return self.seeds

    @property
    def select(self) -> str | None:
        """The checkpoint selection rule, if the sweep sets exactly one."""
        rules = self.settings.get("select", [])
        return str(rules[0]) if len(rules) == 1 else None

    @property
    def _top_level_and_rows(self) -> list[GridConfig]:
        return [self, *self.rows]

    def _expand_pairs(self) -> None:
        for grid in self._top_level_and_rows:
            grid.pairs[:] = _match_pairs(grid.pairs)  # Assignment would mark the field as set.

    @classmethod
    def _from_values(cls, values: Mapping[str, Any], directory: Path, error_prefix: str) -> Self:
        """Validate `values`, and resolve their relative paths against `directory`."""

        def resolve_path(path: object) -> str:
            return str((directory / Path(str(path)).expanduser()).resolve())

        try:
            sweep = cls.model_validate(values)
        except ValidationError as error:
            message = f"{error_prefix or 'Invalid request. '}{format_validation_error(error)}"
            raise UserError(message if message.endswith((".", "?")) else f"{message}.") from None
        sweep.plugins = [str(directory / Path(file).expanduser()) for file in sweep.plugins]
        for grid in sweep._top_level_and_rows:
            for paths in (grid.source, grid.settings.get("weights", [])):
                paths[:] = dict.fromkeys(map(resolve_path, paths))
            for name in ("target", "target_test"):
                if path := getattr(grid, name):
                    setattr(grid, name, resolve_path(path))
        return sweep


def _match_pairs(names: list[str]) -> list[str]:
    return expand_patterns("pair", names, PAIRS.all())


def _to_value_list(name: str, value: object) -> list[Any]:
    """Return the values to sweep. A setting that holds a sequence sweeps over a list of lists."""
    if isinstance(value, str | Mapping) or not isinstance(value, Iterable):
        return [value]
    value = list(value)
    if isinstance(Settings.model_fields[name].default, tuple):
        is_nested = any(isinstance(item, list | tuple) for item in value)
        return value if is_nested else [value]
    if not value:
        raise ValueError(f"The setting {name} has an empty list of values")
    return value


def _find_sweep_file(file: StrPath) -> Path:
    builtin = {path.stem: path for path in sorted(BUILTIN_SWEEPS_DIRECTORY.glob("*.toml"))}
    if not (path := builtin.get(str(file), Path(file).expanduser())).is_file():
        raise UserError(f"There is no sweep file {file}. These are built in: {', '.join(builtin)}.")
    return path.absolute()


def _override_row(row: GridConfig, changes: Mapping[str, Any]) -> bool:
    """Apply `changes` to the keys that `row` sets. Return False if they filter out all its runs."""
    for name in changes.keys() & row.model_fields_set:
        row_value, value = getattr(row, name), changes[name]
        if name == "options":
            value = _merge_options(row_value, value)
        elif name == "settings":
            value = row_value | value
        elif name in ("methods", "pairs", "augment"):
            value = [item for item in row_value if item in value]
            if not value:
                return False
        setattr(row, name, value)
    return True


def _merge_mappings(base: GridConfig, override: GridConfig) -> dict[str, Any]:
    """Return the `options` and `settings` of both grids, with `override` taking precedence."""
    options = _merge_options(base.options, override.options)
    return {"options": options, "settings": base.settings | override.settings}


def _merge_options(
    base: dict[str, dict[str, Any]], override: dict[str, dict[str, Any]]
) -> dict[str, dict[str, Any]]:
    return {method: base.get(method, {}) | override.get(method, {}) for method in base | override}
