"""Runs as tasks of a Ray cluster."""

import signal
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, redirect_stdout
from typing import Any

import ray

from uda_bench.sweep.executors.base import Executor, Resources, Task
from uda_bench.sweep.executors.worker import execute_task
from uda_bench.utils.errors import UserError

CANCEL_TIMEOUT_SECONDS, MAX_PENDING_TASK_COUNT = 20, 1_000


class RayExecutor(Executor):
    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        self._running: dict[Any, Task] = {}
        with ExitStack() as stack:
            stack.enter_context(redirect_stdout(sys.stderr))  # Ray logs to stdout.
            if not ray.is_initialized():
                _connect_to_cluster(resources.address)
                stack.callback(ray.shutdown)
            self._connection = stack.pop_all()

    def run(self, tasks: Sequence[Task]) -> Iterator[tuple[Task, BaseException | None]]:
        threads, jobs = self.resources.threads or 1, self.resources.jobs or MAX_PENDING_TASK_COUNT
        # SweepRunner retries, as it does under every executor.
        task_options = {"num_cpus": threads, "num_gpus": self.resources.gpus, "max_retries": 0}
        remote, waiting = ray.remote(**task_options)(_execute_remote_task), deque(tasks)
        while waiting or self._running:
            while waiting and len(self._running) < jobs:
                self._running[remote.remote(waiting[0], threads)] = waiting[0]
                waiting.popleft()
            for reference in ray.wait(list(self._running), timeout=1)[0]:
                yield self._running.pop(reference), _get_task_error(reference)

    def close(self) -> None:
        for reference in self._running:
            ray.cancel(reference)  # Raises KeyboardInterrupt in the worker.
        ray.wait(
            list(self._running), num_returns=len(self._running), timeout=CANCEL_TIMEOUT_SECONDS
        )
        self._connection.close()


def _connect_to_cluster(address: str | None) -> None:
    try:
        # "auto" never starts a cluster, which would open ports unexpectedly.
        ray.init(address or "auto", logging_level="error")
    except (ConnectionError, ValueError) as error:
        raise UserError(
            f"Ray cannot be reached: {str(error).splitlines()[0]}\nStart a cluster with "
            "`ray start --head`, or name one with --address. On one machine, use --jobs."
        ) from None


def _execute_remote_task(task: Task, threads: int) -> Exception | None:
    # A cluster that was started in the background ignores Ctrl-C, which is how Ray cancels.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        execute_task(task, threads)
    except Exception as error:  # Returned, since Ray would wrap it in a traceback.
        return error
    return None


def _get_task_error(reference: Any) -> BaseException | None:
    try:
        return ray.get(reference)
    except ray.exceptions.RayError as error:
        return error
