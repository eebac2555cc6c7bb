"""Defer SIGINT, SIGTERM and Slurm's SIGUSR2 until the state of a run is saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# submitit has Slurm send SIGUSR2 ahead of a time limit or a preemption.
_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR2") if hasattr(signal, name)
]


@contextmanager
def defer_signals() -> Iterator[list[int]]:
    """Yield a list that collects the signals received, and deliver them on exit.

    A repeated signal is delivered at once, so a second Ctrl-C always interrupts.
    """
    received: list[int] = []
    in_main_thread = threading.current_thread() is threading.main_thread()
    handlers = {
        number: handler
        for number in _SIGNALS
        if in_main_thread and (handler := signal.getsignal(number)) not in (None, signal.SIG_IGN)
    }

    def restore_handlers() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def record_signal(number: int, _frame: object) -> None:
        received.append(number)
        signal.signal(number, handlers[number])

    for number in handlers:
        signal.signal(number, record_signal)
    try:
        yield received
    finally:
        restore_handlers()
    for number in received:
        try:
            if callable(handler := handlers[number]):
                handler(number, None)  # Directly, since Ray's workers block the real signal.
            else:
                signal.raise_signal(number)
        except Exception as error:  # submitit's handler raises if Slurm has requeued the job.
            # SystemExit, so that the run is not recorded as failed.
            raise SystemExit(f"Stopped by a signal. {error}") from error
