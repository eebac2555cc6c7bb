"""Runs as jobs of Slurm, through submitit."""

import getpass
import hashlib
import math
import re
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import submitit

from uda_bench.sweep.executors.base import Executor, Resources, Task
from uda_bench.sweep.executors.worker import execute_task
from uda_bench.utils import console
from uda_bench.utils.errors import UserError
from uda_bench.utils.files import write_atomically

DEFAULT_TIME_LIMIT_MINUTES, MIN_TIME_LIMIT_MINUTES = 60, 5
MAX_REQUEUE_COUNT = 100  # At the time limit. Pre-emptions are not counted.
MAX_ARRAY_SIZE = 1_000  # Slurm's default limit.
MIN_POLL_INTERVAL_SECONDS, MAX_POLL_INTERVAL_SECONDS = 0.5, 20
LOG_DIRECTORY, JOB_FILE = ".slurm", ".slurm-job"


class SlurmExecutor(Executor):
    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        if not shutil.which("sbatch"):
            raise UserError("There is no sbatch command here. Start the sweep on a Slurm cluster.")
        self._options = dict(resources.slurm)
        self._time_limit_minutes = parse_time_limit(
            self._options.pop("time", str(DEFAULT_TIME_LIMIT_MINUTES))
        )
        self._jobs: dict[str, Task] = {}

    def run(self, tasks: Sequence[Task]) -> Iterator[tuple[Task, BaseException | None]]:
        # Jobs outlive a driver that is killed, and the next driver takes them over.
        active_jobs, unsubmitted = _list_active_jobs(), []
        for task in tasks:
            job_file = Path(task.record.run_dir, JOB_FILE)
            if job_file.exists() and (job := job_file.read_text()) in active_jobs:
                self._jobs[job] = task
            else:
                unsubmitted.append(task)

        poll_interval = MIN_POLL_INTERVAL_SECONDS
        while self._jobs or unsubmitted:
            # With `jobs`, submit one array at a time, since the limit applies per array.
            if unsubmitted and len(self._jobs) < (1 if self.resources.jobs else MAX_ARRAY_SIZE):
                self._submit_array(unsubmitted[:MAX_ARRAY_SIZE])
                del unsubmitted[:MAX_ARRAY_SIZE]
            time.sleep(poll_interval)
            poll_interval = min(1.1 * poll_interval, MAX_POLL_INTERVAL_SECONDS)
            try:
                ended = sorted(self._jobs.keys() - _list_active_jobs())
            except UserError as error:  # A busy controller must not abort the sweep.
                console.log_warning(f"{error} Retrying.")
                continue
            for job in ended:
                task = self._jobs.pop(job)
                Path(task.record.run_dir, JOB_FILE).unlink(missing_ok=True)
                logs = task.context.results / LOG_DIRECTORY
                yield task, ChildProcessError(f"Slurm's job {job} ended early. See {logs}/{job}_*")

    def close(self) -> None:
        if self._jobs:
            subprocess.run(["scancel", *self._jobs], check=False)

    def _submit_array(self, tasks: Sequence[Task]) -> None:
        resources, threads = self.resources, self.resources.threads or 1
        log_directory = tasks[0].context.results / LOG_DIRECTORY
        job_pattern = "%A_%a" if len(tasks) > 1 else "%j"  # submitit makes no array of one job.
        output = f"{str(log_directory).replace('%', '%%')}/{job_pattern}_0_log.out"
        submitit_directory = _hide_percent_signs(log_directory, tasks[0].context.cache)
        executor = submitit.SlurmExecutor(submitit_directory, max_num_timeout=MAX_REQUEUE_COUNT)
        executor.update_parameters(
            job_name="uda-bench",
            time=self._time_limit_minutes,
            cpus_per_task=threads,
            gpus_per_node=resources.gpus or None,
            array_parallelism=resources.jobs or MAX_ARRAY_SIZE,
            wckey=None,
            stderr_to_stdout=True,
            additional_parameters={"output": output} | self._options,
        )
        try:
            jobs = executor.map_array(_RequeueableTask(), tasks, [threads] * len(tasks))
        except submitit.core.utils.FailedJobError as error:
            raise UserError(f"Slurm refused the jobs. {str(error).strip()}") from None
        self._jobs |= {job.job_id: task for job, task in zip(jobs, tasks, strict=True)}
        for job, task in zip(jobs, tasks, strict=True):
            write_atomically(Path(task.record.run_dir, JOB_FILE), job.job_id.encode())
        console.log_info(
            f"Submitted {len(jobs):,} runs to Slurm as {jobs[0].job_id.partition('_')[0]}"
        )


class _RequeueableTask(submitit.helpers.Checkpointable):  # type: ignore[misc]
    """The training loop saves before submitit sees the signal, so the same call resumes."""

    def __call__(self, task: Task, threads: int) -> None:
        execute_task(task, threads)


def parse_time_limit(limit: str) -> int:
    """Return minutes from any of Slurm's formats: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", limit.strip())):
        raise UserError(f"{limit!r} is not a time limit. Give minutes, or such as 2:30:00 or 1-12.")
    parts = [int(part) for part in match[2].split(":")]
    units = [3600, 60, 1] if match[1] or len(parts) == 3 else [60, 1]
    seconds = 86_400 * int(match[1] or 0) + sum(map(int.__mul__, parts, units, strict=False))
    if seconds < 60 * MIN_TIME_LIMIT_MINUTES:
        raise UserError(f"A job needs a time limit of at least {MIN_TIME_LIMIT_MINUTES} minutes.")
    return math.ceil(seconds / 60)


def _hide_percent_signs(directory: Path, cache: Path) -> Path:
    """Return `directory`, or a link to it in `cache` if submitit would expand a % in its path."""
    if "%" not in str(directory):
        return directory
    if "%" in str(cache):
        raise UserError(f"Under Slurm, {directory} and {cache} cannot both have a % in their path.")
    link = cache / f"slurm-{hashlib.sha256(bytes(directory)).hexdigest()[:12]}"
    for path in (directory, cache):
        path.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        link.symlink_to(directory)
    return link


def _list_active_jobs() -> set[str]:
    """Query squeue, because submitit uses sacct, which needs accounting that not all sites have."""
    command = ["squeue", "--noheader", "--all", "--array", "--format=%i", "-u", getpass.getuser()]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode:
        raise UserError(f"squeue failed: {process.stderr.strip()}.")
    return set(process.stdout.split())
