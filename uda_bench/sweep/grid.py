"""The runs of a sweep: methods and their variants, by pairs, settings and seeds."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from uda_bench.config.pair_loader import PairLoader
from uda_bench.config.resolution import replace_seed, resolve_run_config
from uda_bench.config.run_config import Precision, RunConfig
from uda_bench.config.settings import parse_image_size
from uda_bench.config.sweep_file import GridConfig, SweepConfig
from uda_bench.data.custom_paths import CustomDataPaths
from uda_bench.utils.errors import UserError

MAX_RUN_COUNT = 100_000

type ValueLists = Mapping[str, Sequence[object]]


def expand_sweep(sweep: SweepConfig, precision: Precision, pairs: PairLoader) -> list[RunConfig]:
    """Return every run, validated. Seeds vary slowest, so a partial sweep already has a table."""
    grids, seeds = sweep.grids, sweep.all_seeds
    if not seeds or not all(
        grid.methods and (grid.pairs or grid.source or grid.target) for grid in grids
    ):
        raise UserError(
            "A comparison needs at least one method, one pair and one seed. "
            "For your own images, give a source and a target in place of the pair."
        )
    if unknown := sorted({name for grid in grids for name in grid.options} - sweep.all_methods):
        raise UserError(
            f"Options are set for {unknown[0]}, which is not among the methods. "
            'They are grouped by method: {"se": {"threshold": [0.8, 0.9]}}.'
        )
    run_count = sum(map(_count_cells, grids)) * (len(seeds) + (sweep.trials or 0))
    if run_count > MAX_RUN_COUNT:
        raise UserError(f"The sweep has {run_count:,} runs, and the limit is {MAX_RUN_COUNT:,}.")

    # Keyed by the resolved values, so that 0.1 and 1e-1 are one run.
    cells = {
        config.model_dump_json(): config
        for grid in grids
        for config in _expand_grid(grid, precision, pairs)
    }
    return [replace_seed(cell, seed) for seed in dict.fromkeys(seeds) for cell in cells.values()]


def _count_cells(grid: GridConfig) -> int:
    def count_combinations(values: ValueLists) -> int:
        return math.prod(map(len, values.values()))

    row_count = sum(count_combinations(_get_option_values(grid, name)) for name in grid.methods)
    return row_count * (len(grid.pairs) or 1) * count_combinations(_get_setting_values(grid))


def _expand_grid(grid: GridConfig, precision: Precision, pairs: PairLoader) -> Iterator[RunConfig]:
    custom_paths = _get_custom_paths(grid)
    for pair, settings in product(
        grid.pairs or [""], _list_combinations(_get_setting_values(grid))
    ):
        if custom_paths:
            # Validate names and values first, since listing a large directory is slow.
            image_size = resolve_run_config(
                grid.methods[0], pair, grid.protocol, 0, precision, {}, settings, custom_paths
            ).settings.image_size
            side = max(parse_image_size(image_size)) if "image_size" in settings else None
            builder = pairs.get_custom_builder(custom_paths)
            pair, has_photos = builder.name, builder.has_photos(side)
        else:
            has_photos = pairs.has_photos(pair)
        for method in grid.methods:
            for options in _list_combinations(_get_option_values(grid, method)):
                yield resolve_run_config(
                    method, pair, grid.protocol, 0, precision, options, settings,
                    custom_paths, has_photos,
                )  # fmt: skip


def _get_custom_paths(grid: GridConfig) -> CustomDataPaths | None:
    if not (grid.source or grid.target or grid.target_test):
        return None
    if grid.pairs:
        raise UserError("Give either a pair, or a source and a target of your own.")
    if not (grid.source and grid.target):
        raise UserError("Your own images need both a source and a target.")
    source = tuple(grid.source) if len(grid.source) > 1 else grid.source[0]
    return CustomDataPaths(source=source, target=grid.target, target_test=grid.target_test)


def _get_setting_values(grid: GridConfig) -> ValueLists:
    return ({"augment": [*grid.augment]} if grid.augment else {}) | grid.settings


def _get_option_values(grid: GridConfig, method: str) -> ValueLists:
    options = grid.options.get(method, {})
    return {name: value if isinstance(value, list) else [value] for name, value in options.items()}


def _list_combinations(values: ValueLists) -> list[dict[str, object]]:
    """Return every assignment of one value to each name."""
    return [dict(zip(values, choice, strict=True)) for choice in product(*values.values())]
