"""The executor, device, precision and resources of a sweep."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import torch

from uda_bench.config.run_config import Precision
from uda_bench.sweep.executors.base import Executor, Resources
from uda_bench.training.device import select_device, select_precision
from uda_bench.utils import console
from uda_bench.utils.errors import UserError, create_unknown_name_error

EXECUTORS = "local", "ray", "slurm"
MAX_RESOURCE_COUNT = 10_000
# The driver's core count need not be that of a cluster's nodes.
MAX_DEFAULT_CLUSTER_THREADS = 2


@dataclass(frozen=True)
class ExecutorConfig:
    executor: str
    device: str
    precision: Precision
    resources: Resources

    @classmethod
    def from_options(
        cls,
        executor: str = "local",
        device: str = "auto",
        precision: str = "auto",
        jobs: int | None = None,
        threads: int | None = None,
        gpus: int | None = None,
        address: str | None = None,
        slurm: Mapping[str, object] | None = None,
    ) -> Self:
        _validate_options(executor, jobs, threads, gpus, address, slurm)
        if executor == "local":
            local_device = select_device(device)
            gpus = torch.cuda.device_count() if device in ("auto", "cuda") else 0
            jobs = jobs or gpus or 1
            if not threads and jobs > 1:
                threads = max(torch.get_num_threads() // jobs, 1)
            resources = Resources(jobs, threads, gpus)
            return cls(
                executor, str(local_device), select_precision(precision, local_device), resources
            )

        sbatch_options = {name.lstrip("-"): str(value) for name, value in (slurm or {}).items()}
        options_request_gpu = "gpu" in sbatch_options.get("gres", "") or any(
            name.startswith("gpus") for name in sbatch_options
        )
        if device == "auto":
            has_gpu = torch.cuda.is_available() if gpus is None else gpus
            device = "cuda" if has_gpu or options_request_gpu else "cpu"
        if gpus is None:
            gpus = int(device.startswith("cuda") and not options_request_gpu)
        if device == "cpu" or torch.cuda.is_available():
            resolved_precision = select_precision(precision, select_device(device))
        else:
            if precision == "auto":
                console.log_info("No GPU is visible to the driver, so runs use float32.")
            resolved_precision = select_precision(
                precision.replace("auto", "float32"), select_device("cpu")
            )
        threads = threads or min(torch.get_num_threads(), MAX_DEFAULT_CLUSTER_THREADS)
        return cls(
            executor,
            device,
            resolved_precision,
            Resources(jobs, threads, gpus, address, sbatch_options),
        )

    @property
    def in_process(self) -> bool:
        return self.executor == "local" and self.resources.jobs == 1

    def create_executor(self) -> Executor:
        try:
            if self.executor == "ray":
                from uda_bench.sweep.executors.ray import RayExecutor

                return RayExecutor(self.resources)
            if self.executor == "slurm":
                from uda_bench.sweep.executors.slurm import SlurmExecutor

                return SlurmExecutor(self.resources)
        except ModuleNotFoundError as error:
            raise UserError(
                f"--executor {self.executor} needs the package {error.name}. "
                f"Install it, or uda-bench's `{self.executor}` extra."
            ) from None
        from uda_bench.sweep.executors.local import LocalExecutor

        return LocalExecutor(self.resources)


def _validate_options(
    executor: str,
    jobs: int | None,
    threads: int | None,
    gpus: int | None,
    address: str | None,
    slurm: Mapping[str, object] | None,
) -> None:
    if executor not in EXECUTORS:
        raise create_unknown_name_error("executor", executor, EXECUTORS)
    for name, value, minimum in (("jobs", jobs, 1), ("threads", threads, 1), ("gpus", gpus, 0)):
        if value is not None and not minimum <= value <= MAX_RESOURCE_COUNT:
            raise UserError(
                f"--{name} must be from {minimum} to {MAX_RESOURCE_COUNT:,}, got {value}."
            )
    if address and executor != "ray":
        raise UserError(f"--address requires --executor ray, got {executor!r}.")
    if slurm and executor != "slurm":
        raise UserError(f"The option {next(iter(slurm))} requires --executor slurm.")
    if gpus is not None and executor == "local":
        raise UserError("--gpus requires Ray or Slurm. Locally, each visible GPU gets a worker.")
