"""Random search over a method's declared ranges, with the same budget for every method."""

import dataclasses
import math
import random
from collections.abc import Sequence
from typing import Any, get_type_hints

from uda_bench.config.resolution import override_options
from uda_bench.config.run_config import RunConfig, Tuning, format_assignments
from uda_bench.config.sweep_file import GridConfig
from uda_bench.plugins.registry import METHODS
from uda_bench.runs.record import Record
from uda_bench.selection.ranking import select_best_run
from uda_bench.utils import console
from uda_bench.utils.errors import UserError

# Far from the seeds that tables use, so that a trial's own score is never reported.
SEARCH_SEED = 1_000_000


class RandomSearch:
    """An option that the user has set in one of the `grids` is left out of the search."""

    def __init__(self, tuning: Tuning, grids: Sequence[GridConfig]) -> None:
        self._tuning = tuning
        self._fixed_options = {
            (method, name.replace("-", "_"))
            for grid in grids
            for method, options in grid.options.items()
            for name in options
        }

    def create_trials(self, configs: Sequence[RunConfig]) -> list[RunConfig]:
        """Return each cell's trials. Trial 0 has the protocol's options.

        A method without a search space has no trials.
        """
        if any(config.seed == SEARCH_SEED for config in configs):
            raise UserError(f"The seed {SEARCH_SEED} is reserved for trials. Choose another.")
        return [
            override_options(config, self._sample_options(config, trial)).model_copy(
                update={"seed": SEARCH_SEED, "trial": trial}
            )
            for trial in range(self._tuning.trials)
            for config in {_get_cell_key(config): config for config in configs}.values()
            if self._sample_options(config, 1)
        ]

    def create_reruns(
        self, configs: Sequence[RunConfig], trials: Sequence[Record]
    ) -> list[RunConfig]:
        """Return `configs`, each with the options of its cell's best trial."""
        trials_by_cell: dict[str, list[Record]] = {}
        for trial in trials:
            trials_by_cell.setdefault(_get_cell_key(trial), []).append(trial)
        selected: dict[str, dict[str, Any]] = {}
        for cell, cell_trials in trials_by_cell.items():
            if best := select_best_run(cell_trials, self._tuning.rule):
                run = best[0]
                selected[cell] = {"trial": run.trial, "options": run.options}
                sampled = (
                    format_assignments(self._sample_options(run, run.trial or 0))
                    or "the protocol's options"
                )
                console.log_info(f"{run.description}: {self._tuning.rule} chooses {sampled}")
            else:
                name = f"{cell_trials[0].label} on {cell_trials[0].pair}"
                console.log_warning(
                    f"No trial of {name} finished, so it keeps the protocol's options."
                )
        search_fields = {"trial": 0, "tuning": self._tuning}
        return [
            config.model_copy(update=search_fields | selected.get(_get_cell_key(config), {}))
            for config in configs
        ]

    def _sample_options(self, config: RunConfig, trial: int) -> dict[str, Any]:
        """Seed by method, option and `trial` only, so a larger search reuses a smaller one."""
        options_class = METHODS[config.method].factory.Options  # type: ignore[attr-defined]
        types = get_type_hints(options_class)
        return {
            field.name: sample_option(
                field.metadata["search"],
                types[field.name] is int,
                random.Random(f"{config.method} {field.name} {trial}"),
            )
            for field in dataclasses.fields(options_class)
            if trial
            and field.metadata.get("search")
            and (config.method, field.name) not in self._fixed_options
        }


def sample_option(
    search: tuple[float, float] | list[Any], is_integer: bool, generator: random.Random
) -> Any:
    """Sample from a list or a range, log-uniformly if the range spans a factor of 10 or more."""
    fraction = generator.random()  # The one method whose sequence Python promises to keep.
    if isinstance(search, list):
        return search[int(fraction * len(search))]
    low, high = search
    value = (
        low * (high / low) ** fraction if 0 < 10 * low <= high else low + fraction * (high - low)
    )
    value = round(value) if is_integer else float(f"{value:.4g}")
    return min(
        max(value, math.ceil(low) if is_integer else low), math.floor(high) if is_integer else high
    )


def _get_cell_key(config: RunConfig) -> str:
    return config.model_dump_json(
        include={"method", "pair", "own", "protocol", "settings", "variant"}
    )
