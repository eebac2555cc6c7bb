"""Select the device and the precision, and configure torch for them."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Literal

import numpy as np
import torch
from torch.backends import cudnn
from torch.nn.attention import SDPBackend, sdpa_kernel

from uda_bench.config.run_config import Precision
from uda_bench.utils.constants import __version__
from uda_bench.utils.environment import get_boolean_env
from uda_bench.utils.errors import UserError, create_unknown_name_error

CPU = torch.device("cpu")


def select_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.zeros(1, device=name).device
        torch.Generator(device)
        return device
    except (RuntimeError, AssertionError, ImportError) as error:  # The type varies by backend.
        reason = str(error).splitlines()[0].partition(". ")[0]
        raise UserError(
            f"The device {name!r} is not available: {reason}.\nTry --device cpu."
        ) from None


def select_precision(name: str, device: torch.device) -> Precision:
    match name:
        case "auto":
            return "bfloat16" if _has_native_bfloat16(device) else "float32"
        case "float32" | "bfloat16":
            return name
    raise create_unknown_name_error("precision", name, ["auto", "float32", "bfloat16"])


def _has_native_bfloat16(device: torch.device) -> bool:
    """Return whether the hardware supports bfloat16. Emulation is slower than float32."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@contextmanager
def limit_threads(threads: int | None) -> Iterator[None]:
    previous_threads = torch.get_num_threads()
    torch.set_num_threads(threads or previous_threads)
    try:
        yield
    finally:
        torch.set_num_threads(previous_threads)


def synchronize_device(device: torch.device) -> None:
    torch.get_device_module(device).synchronize(*([device] if device.type == "cuda" else []))


@contextmanager
def use_deterministic_kernels(device: torch.device) -> Iterator[None]:
    """Use deterministic convolution and attention kernels on a GPU, and disable TF32."""
    # Fused attention kernels accumulate gradients in a nondeterministic order.
    attention = sdpa_kernel(SDPBackend.MATH) if device.type == "cuda" else nullcontext()
    with attention, cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


def get_cuda_graph_mode() -> Literal["all", "built-in", "none"]:
    """Return which replayable methods run as CUDA graphs, from UDA_BENCH_CUDA_GRAPHS."""
    enabled = get_boolean_env("UDA_BENCH_CUDA_GRAPHS")
    return "built-in" if enabled is None else "all" if enabled else "none"


def describe_environment(device: torch.device) -> dict[str, str]:
    """Return the versions and the hardware that can change the rounding of a result."""
    hardware = platform.machine() + " " + torch.backends.cpu.get_cpu_capability()
    is_cuda = device.type == "cuda"
    return {
        "uda-bench": __version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numpy": np.__version__,
        "system": platform.system(),
        "device": f"cuda, graphs: {get_cuda_graph_mode()}" if is_cuda else device.type,
        "hardware": torch.cuda.get_device_name(device) if is_cuda else hardware,
        "threads": str(torch.get_num_threads()),
    }
