"""Log messages and progress to standard error, so that standard output has only results."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta

from rich import progress
from rich.console import Console

PROGRESS_LOG_INTERVAL_SECONDS = 15

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_quiet = ContextVar("quiet", default=False)


@contextmanager
def suppress_output(quiet: bool = True) -> Iterator[None]:
    """Suppress `log_info` and progress if `quiet`. Warnings and errors are still logged."""
    token = _quiet.set(quiet)
    try:
        yield
    finally:
        _quiet.reset(token)


def log_info(message: str) -> None:
    if not _quiet.get():
        _console.print(message)


def log_warning(message: str) -> None:
    _console.print(f"Warning: {message}", style="yellow")


def log_error(message: str) -> None:
    _console.print(f"Error: {message}", style="red")


@contextmanager
def track_progress(
    label: str, total: int | None, completed: int = 0
) -> Iterator[Callable[[int], None]]:
    """Yield a callback that advances the progress from `completed` toward `total` by an amount."""
    if _quiet.get() or not (_console.is_terminal or _console.is_jupyter):
        yield _create_progress_logger(label, total, completed)
        return
    columns = [
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left"),
    ]
    with progress.Progress(*columns, console=_console, transient=True, refresh_per_second=2) as bar:
        task = bar.add_task(label, total=total, completed=completed)
        yield lambda amount: bar.advance(task, amount)


def _create_progress_logger(
    label: str, total: int | None, initial_count: int
) -> Callable[[int], None]:
    """Return a progress callback that logs a line at intervals, for output that is no terminal."""
    start_time = last_log_time = time.monotonic()
    completed = initial_count

    def advance_progress(amount: int) -> None:
        nonlocal completed, last_log_time
        completed += amount
        now = time.monotonic()
        is_due = now - last_log_time >= PROGRESS_LOG_INTERVAL_SECONDS
        if is_due and total and completed > initial_count:
            last_log_time = now
            remaining_seconds = (
                (now - start_time) * (total - completed) / (completed - initial_count)
            )
            remaining_time = timedelta(seconds=round(remaining_seconds))
            log_info(f"{label}: {completed / total:.0%}, {remaining_time} left")

    return advance_progress
