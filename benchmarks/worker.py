"""Run a timed step in a separate process, since allocator settings are process-wide."""

from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context

type Step = Callable[[], object]
_steps: list[Step] = []


@contextmanager
def start_step_worker(create_step: Callable[..., Step], *arguments: object) -> Iterator[Step]:
    """Yield a function that runs one step in the worker, after two warmup steps."""
    with ProcessPoolExecutor(
        1, get_context("spawn"), _initialize_worker, (create_step, *arguments)
    ) as worker:
        for _ in range(2):
            worker.submit(_run_step).result()
        yield lambda: worker.submit(_run_step).result()


def _initialize_worker(create_step: Callable[..., Step], *arguments: object) -> None:
    _steps.append(create_step(*arguments))


def _run_step() -> None:
    _steps[0]()
