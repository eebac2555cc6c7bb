"""One run of a sweep, in a process that is not the driver's."""

import os
from contextlib import suppress
from functools import lru_cache

import torch

from uda_bench.config.pair_loader import PairLoader
from uda_bench.config.resolution import find_overrides
from uda_bench.data.store import DataStore
from uda_bench.runs.planning import create_run_record
from uda_bench.runs.record import Record
from uda_bench.sweep.executors.base import Task, TaskContext
from uda_bench.training.device import select_device
from uda_bench.training.runner import train_run
from uda_bench.utils import console
from uda_bench.utils.errors import UserError
from uda_bench.utils.memory import keep_freed_memory


def execute_task(task: Task, threads: int, device: str | None = None) -> None:
    torch.set_num_threads(threads)
    with console.suppress_output():
        pair = _initialize_worker(task.context)[task.record]
        _verify_record(task.record, create_run_record(task.record, pair, task.context.results))
        if (torch_device := select_device(device or task.context.device)).type == "cuda":
            torch.cuda.set_device(torch_device)  # For a plugin that says only "cuda".
        train_run(task.record, pair, torch_device, task.context.cache)


def _verify_record(expected: Record, actual: Record) -> None:
    """Raise unless this worker has the data and the code that the driver planned the run with."""
    expected_fields, actual_fields = (
        {"source": run.source.fingerprint, "target": run.target.fingerprint} | run.versions
        for run in (expected, actual)
    )
    for name, value in find_overrides(actual_fields, expected_fields).items():
        raise UserError(
            f"Worker mismatch for {expected.description}: {name} is {value!r}, "
            f"expected {expected_fields.get(name)!r}."
        )


@lru_cache(maxsize=1)
def _initialize_worker(context: TaskContext) -> PairLoader:
    keep_freed_memory()
    with suppress(OSError):  # It matters only to a plugin that opens relative paths.
        os.chdir(context.working_directory)
    context.plugins.load()
    store = DataStore(context.data, context.cache)
    store.offline = True
    return PairLoader(store)
