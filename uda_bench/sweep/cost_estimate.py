"""A dry run: the runs of a sweep, with their time and disk space estimated from a few steps."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import compress
from pathlib import Path

import torch

from uda_bench.config.run_config import RunConfig
from uda_bench.data.pair import Pair, split_pair
from uda_bench.data.store import DatasetNotFoundError
from uda_bench.nn import Domain, evaluating
from uda_bench.plugins.loading import format_exception
from uda_bench.runs.record import Record
from uda_bench.runs.storage import load_finished_record, try_load_record
from uda_bench.sweep.runner import SweepRunner
from uda_bench.training.device import limit_threads, select_device, synchronize_device
from uda_bench.training.trainer import Trainer
from uda_bench.utils import console
from uda_bench.utils.rng import preserve_rng_state

# A step's time is extrapolated from this batch size, and is the median of this many steps.
TIMED_BATCH_SIZE, TIMED_STEP_COUNT = 32, 7


@dataclass(frozen=True)
class CostEstimate:
    config: RunConfig
    state: str  # "new", "finished", "resumes", "no data", "fails" or "after trials".
    seconds: float | None = None  # Of the remaining work.
    bytes: int | None = None
    finished_record: Record | None = None

    def to_row(self) -> dict[str, object]:
        config = self.config.model_dump(
            include={"method", "variant", "overrides", "pair", "seed", "trial"}
        )
        costs = {"state": self.state, "seconds": self.seconds, "bytes": self.bytes}
        return config | {"augment": self.config.settings.augment} | costs


@dataclass(frozen=True)
class _UnitCosts:
    train_seconds_per_image: float
    predict_seconds_per_image: float
    weight_bytes: int


def estimate_sweep_cost(runner: SweepRunner) -> list[CostEstimate]:
    """Estimate every run from steps timed on this machine, and write no record."""
    search, configs, estimator = runner.search, runner.configs, _CostEstimator(runner)
    trials = estimator.estimate_runs(search.create_trials(configs)) if search else []
    finished = [trial.finished_record for trial in trials if trial.finished_record]
    awaits_trials = len(finished) < len(trials)
    if search:
        configs = search.create_reruns(configs, [] if awaits_trials else finished)
    return trials + estimator.estimate_runs(configs, awaits_trials)


def format_cost_estimates(estimates: list[CostEstimate], jobs: int | None) -> str:
    from tabulate import tabulate

    rows = [
        (
            estimate.config.description,
            estimate.config.settings.augment,
            f"{estimate.config.settings.steps:,}",
            estimate.state,
            "" if estimate.seconds is None else f"{estimate.seconds / 60:,.1f}",
        )
        for estimate in estimates
    ]
    headers = "Run", "Augmentation", "Steps", "State", "Minutes"
    alignment = "left", "left", "right", "left", "right"
    hours = sum(estimate.seconds or 0 for estimate in estimates) / 3600
    gigabytes = sum(estimate.bytes or 0 for estimate in estimates) / 1e9
    pending_count = sum(estimate.state != "finished" for estimate in estimates)
    in_parallel = f", or {hours / jobs:,.2f} with {jobs} at once" if jobs and jobs > 1 else ""
    lines = [
        tabulate(rows, headers, disable_numparse=True, colalign=alignment),
        "",
        f"{len(estimates):,} runs, {pending_count:,} to do: about {hours:,.2f} hours at this "
        f"machine's speed{in_parallel}, and {gigabytes:,.2f} GB of disk.",
    ]
    if missing := {estimate.config.pair for estimate in estimates if estimate.state == "no data"}:
        names = ", ".join(sorted(missing))
        lines.append(f"That leaves out {names}. Get it with `uda-bench data get`.")
    return "\n".join(lines)


class _CostEstimator:
    """Times each combination of method, backbone and image shape once."""

    def __init__(self, runner: SweepRunner) -> None:
        self._runner = runner
        self._unit_costs: dict[object, _UnitCosts] = {}

    def estimate_runs(
        self, configs: list[RunConfig], awaits_trials: bool = False
    ) -> list[CostEstimate]:
        """With `awaits_trials`, the runs' options, and so their directories, are not yet known."""
        has_data = [self._has_data(config) for config in configs]
        planned = iter(self._runner.plan_runs([*compress(configs, has_data)])[0])
        estimates = []
        with console.track_progress("Timing a few steps", len(configs)) as advance:
            for config, is_available in zip(configs, has_data, strict=True):
                if is_available:
                    directory = None if awaits_trials else Path(next(planned).run_dir)
                    estimates.append(self._estimate_run(config, directory))
                else:
                    estimates.append(CostEstimate(config, "no data"))
                advance(1)
        return estimates

    def _has_data(self, config: RunConfig) -> bool:
        try:
            self._runner.pairs[config]
        except DatasetNotFoundError:
            return False
        return True

    def _estimate_run(self, config: RunConfig, directory: Path | None) -> CostEstimate:
        if directory and (finished := load_finished_record(directory)):
            return CostEstimate(config, "finished", 0, 0, finished)
        pair, settings = self._runner.pairs[config], config.settings
        if settings.encoder:  # Timing a step would first encode every image.
            return CostEstimate(config, "new" if directory else "after trials")
        try:
            subsets = split_pair(pair, settings.source_validation, config.seed)
            if (
                key := (config.method, settings.backbone, pair.image_shape)
            ) not in self._unit_costs:
                self._unit_costs[key] = self._measure_unit_costs(config, pair)
        except Exception as error:
            console.log_warning(f"{config.description} would fail. {format_exception(error)}")
            return CostEstimate(config, "fails")
        costs, checkpoint_count = self._unit_costs[key], min(settings.checkpoints, settings.steps)
        sample_size, test_size = len(subsets.target_sample), len(subsets.target_test or ())
        scored_images = (
            sample_size + len(subsets.source_validation) + test_size * settings.test_views
        )
        seconds = settings.steps * settings.batch_size * costs.train_seconds_per_image
        seconds += checkpoint_count * scored_images * costs.predict_seconds_per_image
        stored = try_load_record(directory) if directory else None
        if stored and stored.checkpoints:
            seconds *= 1 - stored.checkpoints[-1].step / settings.steps
        prediction_bytes = checkpoint_count * (2 * sample_size * len(pair.classes) + 40_000)
        state = "after trials" if not directory else "resumes" if stored else "new"
        return CostEstimate(config, state, seconds, 2 * costs.weight_bytes + prediction_bytes)

    def _measure_unit_costs(self, config: RunConfig, pair: Pair) -> _UnitCosts:
        executor = self._runner.executor_config
        device = select_device(executor.device if executor.executor == "local" else "auto")
        batch_size = min(config.settings.batch_size, TIMED_BATCH_SIZE)
        settings = config.settings.model_copy(update={"batch_size": batch_size, "steps": 1_000})
        with preserve_rng_state(device), limit_threads(executor.resources.threads):
            trainer = Trainer(config.model_copy(update={"settings": settings}), pair, device, False)
            loader = trainer.create_loader(trainer.subsets.target_sample)
            images = loader[torch.arange(min(len(loader), TIMED_BATCH_SIZE), device=device)]
            step_seconds = _measure_median_seconds(trainer.run_step, device)
            with evaluating(trainer.method):
                predict = partial(trainer.method.predict, images, Domain.TARGET)
                predict_seconds = _measure_median_seconds(predict, device)
        weight_bytes = sum(tensor.nbytes for tensor in trainer.method.state_dict().values())
        return _UnitCosts(step_seconds / batch_size, predict_seconds / len(images), weight_bytes)


def _measure_median_seconds(function: Callable[[], object], device: torch.device) -> float:
    """Call `function` for about a second, and ignore the first call as a warmup."""
    durations: list[float] = []
    while len(durations) < TIMED_STEP_COUNT and sum(durations[1:]) < 1:
        start_time = time.perf_counter()
        function()
        synchronize_device(device)
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations[1:])
