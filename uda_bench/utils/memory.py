"""Process-wide allocator and garbage collector settings. Importing this module changes none."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """Set `M_MMAP_MAX=0` and `M_TRIM_THRESHOLD=-1` for the whole process.

    glibc then reuses freed memory instead of page-faulting at every training step. This has no
    effect on other C libraries.
    """
    if libc := _load_glibc():
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)


def release_freed_memory() -> None:
    """Return glibc's free heap memory to the operating system."""
    if libc := _load_glibc():
        libc.malloc_trim(0)


@contextmanager
def disable_garbage_collection() -> Iterator[None]:
    """Disable the cyclic collector, which would double the time to load thousands of records."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _load_glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
