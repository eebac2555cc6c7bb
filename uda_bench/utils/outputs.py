"""Validate and write the output files that users name, without overwriting their other files."""

import errno
import os
import stat
import sys
import time
from collections.abc import Collection, Iterable
from pathlib import Path

from uda_bench.utils.errors import UserError
from uda_bench.utils.files import StrPath, open_atomic_writer

FIFO_TIMEOUT_SECONDS = 5

_STDOUT_DESCRIPTOR = 1
_RECORD_FILE = "record.json"
# The other files of a run have suffixes that no command writes.
_RUN_FILES = _RECORD_FILE, "test-images.csv", "traceback.txt", "requested.txt"


def validate_output_path(
    path: Path, suffixes: Collection[str], inputs: Iterable[StrPath | None] = ()
) -> None:
    """Raise `UserError` unless `path` is safe to write. Call this before computing the content.

    `suffixes` are those of the output's file type, in lowercase with the dot; "" allows none.
    `inputs` are the paths that the command reads. Each protects only itself, so an output may be
    inside an input directory. A stream, such as a FIFO or /dev/stdout, may have any name.
    """
    if path.exists():
        for input_path in (Path(name).expanduser() for name in inputs if name):
            if input_path.is_file() and path.samefile(input_path):
                raise create_overwrite_error(path, f"the input file {input_path}")
    if is_stream(path):
        return
    if path.exists() and not path.is_file():
        raise UserError(f"Output {path} is a directory or a special file. Name a regular file.")

    resolved_path = path.resolve()
    if resolved_path.name.lower() in _RUN_FILES and resolved_path.with_name(_RECORD_FILE).exists():
        raise create_overwrite_error(path, f"a file of the run in {resolved_path.parent}")
    if path.suffix.lower() not in suffixes:
        raise UserError(f"Output {path} must end in {' or '.join(filter(None, suffixes))}.")
    if resolved_path.suffix.lower() != path.suffix.lower():
        raise create_overwrite_error(path, f"its link target {resolved_path}, of another file type")

    directory = next(parent for parent in resolved_path.parents if parent.exists())
    if not directory.is_dir():
        raise UserError(f"Cannot write output {path}: {directory} is not a directory.")
    for required_path in (directory, resolved_path):
        if required_path.exists() and not os.access(required_path, os.W_OK):
            raise UserError(f"Cannot write output {path}: {required_path} is read-only.")


def write_output(path: Path, content: bytes) -> None:
    """Write to a stream, or atomically replace the file that `path` resolves to, with its mode."""
    if is_standard_output(path):  # Reopening it would truncate a file that the shell appends to.
        sys.stdout.flush()
        with os.fdopen(_STDOUT_DESCRIPTOR, "wb", closefd=False) as stream:
            stream.write(content)
    elif is_stream(path):
        with open(path, "wb", opener=_open_fifo if path.is_fifo() else None) as stream:
            stream.write(content)
    else:
        with open_atomic_writer(path.resolve()) as file:
            if path.exists():
                os.fchmod(file.fileno(), stat.S_IMODE(path.stat().st_mode))
            file.write(content)


def is_stream(path: Path) -> bool:
    """Return whether `path` is a FIFO, a character device or this process's standard output."""
    return path.is_fifo() or path.is_char_device() or is_standard_output(path)


def is_standard_output(path: Path) -> bool:
    return path.exists() and os.path.samestat(path.stat(), os.fstat(_STDOUT_DESCRIPTOR))


def create_overwrite_error(path: Path, description: str) -> UserError:
    return UserError(f"Output {path} would overwrite {description}. Choose another output path.")


def _open_fifo(path: StrPath, flags: int) -> int:
    """Open a FIFO for writing, with a timeout. A blocking open waits for a reader indefinitely."""
    deadline = time.monotonic() + FIFO_TIMEOUT_SECONDS
    while True:
        try:
            descriptor = os.open(path, flags | os.O_NONBLOCK)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
        else:
            os.set_blocking(descriptor, True)
            return descriptor
        if time.monotonic() >= deadline:
            raise UserError(
                f"Output {path} is a FIFO that no process opened for reading within "
                f"{FIFO_TIMEOUT_SECONDS} s. Start the reader first."
            )
        time.sleep(0.05)
