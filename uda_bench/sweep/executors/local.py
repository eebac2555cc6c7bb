"""Worker processes on this machine, each of which executes many runs."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress

from loky import ProcessPoolExecutor

from uda_bench.sweep.executors.base import Executor, Resources, Task
from uda_bench.sweep.executors.worker import execute_task


class LocalExecutor(Executor):
    """With `gpus`, workers are assigned to GPUs round-robin."""

    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        self._workers = [
            _Worker(
                resources.threads or 1, f"cuda:{index % resources.gpus}" if resources.gpus else None
            )
            for index in range(resources.jobs or 1)
        ]

    def run(self, tasks: Sequence[Task]) -> Iterator[tuple[Task, BaseException | None]]:
        waiting, idle = deque(tasks), deque(self._workers)
        busy: dict[Future[None], tuple[_Worker, Task]] = {}
        while waiting or busy:
            while waiting and idle:
                worker, task = idle.popleft(), waiting.popleft()
                busy[worker.submit(task)] = worker, task
            for future in wait(busy, return_when=FIRST_COMPLETED).done:
                worker, task = busy.pop(future)
                if future.exception():
                    worker.close()  # It may be dead, or its GPU in a bad state.
                idle.append(worker)
                yield task, future.exception()

    def close(self) -> None:
        for worker in self._workers:
            worker.interrupt()
        for worker in self._workers:
            worker.close()


class _Worker:
    """A pool of one process, because a pool that loses a process fails all of its tasks."""

    def __init__(self, threads: int, device: str | None) -> None:
        self._threads, self._device = threads, device
        self._pool: ProcessPoolExecutor | None = None

    def submit(self, task: Task) -> Future[None]:
        if not self._pool:
            threads = {"OMP_NUM_THREADS": str(self._threads)}
            self._pool = ProcessPoolExecutor(1, env=threads)
            self._pid_future = self._pool.submit(_initialize_process, os.getpid())
        try:
            self._task_future = self._pool.submit(execute_task, task, self._threads, self._device)
        except RuntimeError:  # It died while idle.
            self.close()
            return self.submit(task)
        return self._task_future

    def interrupt(self) -> None:
        if self._pool and not self._task_future.done():
            with suppress(Exception):  # It may be gone already.
                os.kill(self._pid_future.result(), signal.SIGTERM)

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown()
            self._pool = None


def _initialize_process(driver_pid: int) -> int:
    """Ignore SIGINT, exit when the driver does, and return this process's ID."""

    def terminate_with_driver() -> None:
        while os.getppid() == driver_pid:
            time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGTERM)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.getppid() == driver_pid:  # On Windows the parent is a launcher.
        threading.Thread(target=terminate_with_driver, daemon=True).start()
    return os.getpid()
