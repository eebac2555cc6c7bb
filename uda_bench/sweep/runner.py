"""Executing a sweep: reuse finished runs, train the others, and retry after a lost worker."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from uda_bench.config.pair_loader import PairLoader
from uda_bench.config.rules import NON_VALIDATOR_RULES, ORACLE
from uda_bench.config.run_config import RunConfig, Tuning
from uda_bench.config.sweep_file import SweepConfig
from uda_bench.plugins.registry import VALIDATORS
from uda_bench.runs.index import RunIndex
from uda_bench.runs.planning import create_run_record
from uda_bench.runs.record import Record
from uda_bench.runs.storage import load_finished_record, try_load_record
from uda_bench.selection.ranking import resolve_ranking_rule
from uda_bench.sweep.executor_config import ExecutorConfig
from uda_bench.sweep.executors.base import Executor, Task, TaskContext
from uda_bench.sweep.grid import expand_sweep
from uda_bench.sweep.plugin_snapshot import PluginSnapshot
from uda_bench.sweep.search import RandomSearch
from uda_bench.training.device import limit_threads, select_device
from uda_bench.training.model_builder import check_backbone
from uda_bench.training.runner import train_run
from uda_bench.utils import console
from uda_bench.utils.errors import UserError
from uda_bench.utils.files import is_out_of_space, lock_directory

MAX_ATTEMPT_COUNT = 3


class SweepRunner:
    def __init__(
        self, sweep: SweepConfig, executor_config: ExecutorConfig, pairs: PairLoader, results: Path
    ) -> None:
        self.executor_config, self.pairs = executor_config, pairs
        self.results = results if executor_config.in_process else results.absolute()
        self._cleanup = ExitStack()
        self.configs = expand_sweep(sweep, executor_config.precision, pairs)
        self.rule = resolve_ranking_rule(sweep.rank_by, sweep.select)
        validations = {config.settings.source_validation for config in self.configs}
        if self.rule == "source-val" and "none" in validations:
            raise UserError("Ranking by source-val is impossible with source_validation='none'.")
        if self.rule not in NON_VALIDATOR_RULES and VALIDATORS[self.rule].source:
            update = {"ranked_by": self.rule}
            self.configs = [config.model_copy(update=update) for config in self.configs]
        self._plugins = None
        if not executor_config.in_process:
            self._plugins = PluginSnapshot.from_configs(self.configs)
        self.search = None
        if sweep.trials:
            self.search = RandomSearch(Tuning(trials=sweep.trials, rule=self.rule), sweep.grids)

    def run(self) -> list[Record]:
        """Return the record of every run, after those of any trials."""
        with self._cleanup:
            # Load all data first, so that a missing file is reported before any training.
            for config in self.configs:
                target = self.pairs[config].target
                uses_oracle = ORACLE in (config.settings.select, self.search and self.rule)
                if uses_oracle and target.train.labels is None:
                    raise UserError(f"The oracle needs target labels, and {target.name} has none.")
            if not self.search:
                return self._run_configs(self.configs)
            trials = self._run_configs(self.search.create_trials(self.configs))
            return trials + self._run_configs(self.search.create_reruns(self.configs, trials))

    def plan_runs(self, configs: Sequence[RunConfig]) -> tuple[list[Record], RunIndex]:
        """Return an unfinished record for each config, in its stored run's directory if any."""
        planned = [create_run_record(run, self.pairs[run], self.results) for run in configs]
        index = RunIndex(self.results, planned)
        for record in planned:
            record.run_dir = str(index.find_directory(record))
        return planned, index

    def _run_configs(self, configs: Sequence[RunConfig]) -> list[Record]:
        planned_records, index = self.plan_runs(configs)
        planned = {record.run_dir: record for record in planned_records}
        records = {run.run_dir: run for run in map(index.reuse_run, planned.values()) if run}
        if reused := list(records.values()):
            location = reused[0].run_dir if len(planned) == 1 else self.results
            runs = "the finished run" if len(reused) == 1 else f"{len(reused):,} finished runs"
            console.log_info(f"Reusing {runs} in {location}")
            for warning in dict.fromkeys(warning for run in reused for warning in run.warnings):
                console.log_warning(warning)
            index.mark_requested(reused)
        pending = [record for record in planned.values() if record.run_dir not in records]
        by_backbone = {
            (run.settings.backbone, run.settings.encoder, run.settings.weights): run
            for run in pending
        }
        for record in by_backbone.values():
            check_backbone(record)
        if pending:
            train = (
                self._run_in_process if self.executor_config.in_process else self._run_on_workers
            )
            records |= {record.run_dir: record for record in train(pending)}
        return [records[directory] for directory in planned]

    def _run_in_process(self, pending: list[Record]) -> list[Record]:
        device, records = select_device(self.executor_config.device), []
        for number, record in enumerate(pending, 1):
            counter = f"[{number}/{len(pending)}] " if len(pending) > 1 else ""
            console.log_info(
                f"{counter}{record.description}: {record.protocol}, {record.settings.backbone}, "
                f"{record.settings.steps:,} steps, {device.type}, {record.precision}"
            )
            with limit_threads(self.executor_config.resources.threads):
                records.append(
                    train_run(record, self.pairs[record], device, self.pairs.store.cache)
                )
            if records[-1].error:
                console.log_error(f"{record.label} failed. {records[-1].error}")
        return records

    def _run_on_workers(self, pending: list[Record]) -> list[Record]:
        config, records = self.executor_config, list[Record]()
        console.log_info(
            f"{len(pending):,} runs on {config.executor} workers: {config.device}, "
            f"{config.precision}, {config.resources.threads} thread(s) each"
        )
        tasks = [Task(record, self._context) for record in pending]
        for attempt in range(1, MAX_ATTEMPT_COUNT + 1):
            interrupted = []
            for task, error in self._executor.run(tasks) if tasks else ():
                if not (record := _load_task_result(task)):
                    if error and is_out_of_space(error):
                        raise error
                    if attempt < MAX_ATTEMPT_COUNT and not isinstance(error, UserError):
                        description = task.record.description
                        console.log_warning(f"{description} was interrupted, and will resume.")
                        interrupted.append(task)
                        continue
                    reason = " ".join(str(error or "no error was reported").split())[:300]
                    record = _mark_run_failed(task, reason)
                records.append(record)
                console.log_info(f"[{len(records)}/{len(pending)}] {_format_run_status(record)}")
            tasks = interrupted
        return records

    @cached_property
    def _executor(self) -> Executor:
        executor = self.executor_config.create_executor()
        self._cleanup.callback(executor.close)
        return executor

    @cached_property
    def _context(self) -> TaskContext:
        assert self._plugins
        store, device = self.pairs.store, self.executor_config.device
        directories = Path.cwd(), store.data.absolute(), store.cache.absolute(), self.results
        return TaskContext(*directories, device, self._plugins, time.time())


def _load_task_result(task: Task) -> Record | None:
    """Return the task's record if it finished, or failed in this sweep and not an earlier one."""
    record = try_load_record(directory := Path(task.record.run_dir))
    if record and record.status == "failed" and record.requested == task.record.requested:
        return record
    return load_finished_record(directory)


def _mark_run_failed(task: Task, reason: str) -> Record:
    """Record the failure, and keep the saved state so that the same command can resume it."""
    with lock_directory(directory := Path(task.record.run_dir)):
        record = try_load_record(directory) or task.record
        if record.status != "finished":
            record.status, record.error = "failed", f"No worker finished it: {reason}"
            record.save()
    return record


def _format_run_status(record: Record) -> str:
    if record.error:
        return f"{record.description} failed. {record.error}"
    return f"{record.description} finished after {record.train_seconds:.0f} s of training"
