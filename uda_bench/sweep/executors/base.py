"""The interface between a sweep and the back ends that execute its runs."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from uda_bench.runs.record import Record
from uda_bench.sweep.plugin_snapshot import PluginSnapshot


@dataclass(frozen=True)
class Resources:
    """None leaves the choice to the executor."""

    jobs: int | None = None  # Concurrent runs.
    threads: int | None = None  # For each run.
    gpus: int = 0
    address: str | None = None  # Of a Ray cluster.
    slurm: Mapping[str, str] = field(default_factory=dict)  # Options of sbatch.


@dataclass(frozen=True)
class TaskContext:
    """What the runs of a sweep share, fixed before any is submitted. Paths are absolute."""

    working_directory: Path
    data: Path
    cache: Path
    results: Path
    device: str
    plugins: PluginSnapshot
    start_time: float  # Makes a long-lived worker reload its data for a new sweep.


@dataclass(frozen=True)
class Task:
    """A run that any process can execute. Its result is its record, on the shared file system."""

    record: Record
    context: TaskContext


class Executor(ABC):
    def __init__(self, resources: Resources) -> None:
        self.resources = resources

    @abstractmethod
    def run(self, tasks: Sequence[Task]) -> Iterator[tuple[Task, BaseException | None]]:
        """Yield each task when it ends, with an exception if it raised or lost its worker."""

    @abstractmethod
    def close(self) -> None:
        """Interrupt the running tasks, which save their state, and release the workers."""
