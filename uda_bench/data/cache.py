"""The cache directory: entries that can be rebuilt from their origins, such as decoded datasets."""

import hashlib
import json
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from uda_bench.data.archives import iterate_files
from uda_bench.data.dataset import Split, Splits, compute_fingerprint, iterate_chunks
from uda_bench.utils import console
from uda_bench.utils.files import lock_directory, open_atomic_writer, write_atomically
from uda_bench.utils.memory import release_freed_memory

# Increment this when a reader's output changes.
READER_VERSION = 2

ENTRY_NAME_PATTERN = re.compile(r".+-[0-9a-f]{8}-[0-9a-f]{12}")
# Written last, with the entry's origins and a digest of its files' sizes and modification times.
METADATA_FILE = "entry.json"

_SUMMARY_FILE = "summary.json"


@dataclass(frozen=True)
class CacheEntry:
    directory: Path
    origins: Sequence[Path]  # The files or directories that the entry is built from.

    def __truediv__(self, name: str) -> Path:
        return self.directory / name

    def is_intact(self) -> bool:
        """Return whether the entry is complete, and none of its files has changed since."""
        try:
            metadata = json.loads((self / METADATA_FILE).read_bytes())
            return metadata["digest"] == _compute_entry_digest(self.directory)
        except OSError, ValueError, LookupError, TypeError:
            return False


class CachedDataset(NamedTuple):
    splits: Splits
    caveat: str | None
    fingerprint: str


def get_entry_directory(cache_directory: Path, name: str, origins: Sequence[Path]) -> CacheEntry:
    """Return the entry for the current state of all files under `origins`."""
    files = (file for origin in origins for file in iterate_files(origin.resolve()))
    return get_entry_for_files(cache_directory, name, origins, files)


def get_entry_for_files(
    cache_directory: Path, name: str, origins: Sequence[Path], files: Iterable[str]
) -> CacheEntry:
    """Return the entry for `files`. Adding, moving or changing one gives another entry."""
    origins = [origin.resolve() for origin in origins]
    origin_digest = hashlib.sha256(b"".join(map(bytes, origins))).hexdigest()
    state = hashlib.sha256(str(READER_VERSION).encode())
    resolve_directory = lru_cache(os.path.realpath)
    for file in files:
        with suppress(FileNotFoundError):  # A broken link, which decoding reports.
            status = os.stat(file)
            # Copying a file can preserve its modification time, but not its change time.
            times = status.st_mtime_ns, status.st_ctime_ns
            state.update(ascii((status.st_size, times)).encode())
        directory, _, file_name = file.rpartition(os.sep)
        state.update(os.fsencode(resolve_directory(directory) + os.sep + file_name))
    entry_name = f"{name}-{origin_digest[:8]}-{state.hexdigest()[:12]}"
    return CacheEntry(cache_directory / entry_name, origins)


def ensure_entry(
    entry: CacheEntry, is_readable: Callable[[], object], build: Callable[[], None]
) -> None:
    """Call `build` unless `entry` is intact and readable, and delete the entries it replaces."""
    if entry.is_intact() and is_readable():
        return
    directory = entry.directory
    with lock_directory(directory):
        if entry.is_intact() and is_readable():  # Another process has built it meanwhile.
            return
        if (entry / METADATA_FILE).exists():
            console.log_warning(f"The cache entry {directory} is damaged. Rebuilding it.")
        _clear_entry(directory)
        build()
        metadata = {
            "origins": [*map(str, entry.origins)],
            "digest": _compute_entry_digest(directory),
        }
        write_atomically(entry / METADATA_FILE, json.dumps(metadata).encode())
    for outdated in directory.parent.glob(f"{directory.name.rpartition('-')[0]}-*"):
        if outdated != directory and ENTRY_NAME_PATTERN.fullmatch(outdated.name):
            shutil.rmtree(outdated, ignore_errors=True)


@contextmanager
def create_temporary_cache(cache_directory: Path) -> Iterator[Path]:
    """Yield a directory that is deleted on exit, or by `data prune` after a crash.

    It is inside `cache_directory`, since the system's temporary directory may be in memory.
    """
    directory = cache_directory / f"temporary-{secrets.token_hex(4)}-{secrets.token_hex(6)}"
    try:
        with lock_directory(directory):
            yield directory / "files"
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def read_dataset(entry: CacheEntry) -> CachedDataset | None:
    """Return the memory-mapped dataset, or None if `entry` is missing or damaged."""
    if not entry.is_intact():
        return None
    try:
        summary = json.loads((entry / _SUMMARY_FILE).read_bytes())
        splits = {
            name: Split(
                # Copy-on-write, because torch warns about read-only arrays.
                np.load(entry / f"{name}-images.npy", mmap_mode="c"),
                np.load(entry / f"{name}-labels.npy"),
            )
            for name in summary["splits"]
        }
    except FileNotFoundError, EOFError, ValueError:
        return None
    return CachedDataset(splits, summary["caveat"], summary["fingerprint"])


def load_or_decode_dataset(
    entry: CacheEntry, decode: Callable[[], tuple[Splits, str | None]]
) -> CachedDataset:
    """Return the dataset in `entry`, first storing the splits and caveat of `decode` if needed."""
    ensure_entry(entry, lambda: read_dataset(entry), lambda: _write_dataset(entry, *decode()))
    dataset = read_dataset(entry)
    assert dataset
    return dataset


def write_npy_header(file: BinaryIO, shape: tuple[int, ...], dtype: str = "|u1") -> None:
    """Start a .npy file whose data is then written in chunks."""
    header = {"descr": dtype, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)


def _compute_entry_digest(directory: Path) -> str:
    """Hash file metadata only, since reading the content would delay every run."""
    digest, prefix_length = hashlib.sha256(), len(str(directory)) + 1
    for file in iterate_files(directory):
        if (name := file[prefix_length:]) != METADATA_FILE and not name.startswith("."):
            status = os.stat(file)
            digest.update(ascii((name, status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()[:16]


def _clear_entry(directory: Path) -> None:
    for path in directory.glob("[!.]*"):  # The lock file stays.
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def _write_dataset(entry: CacheEntry, splits: Splits, caveat: str | None) -> None:
    mapped = {}
    for name, split in splits.items():
        images_path = entry / f"{name}-images.npy"
        with open_atomic_writer(images_path) as file:
            write_npy_header(file, split.images.shape)
            for chunk in iterate_chunks(split.images):
                file.write(chunk.data)
        with open_atomic_writer(entry / f"{name}-labels.npy") as file:
            np.save(file, np.asarray(split.labels))
        mapped[name] = Split(np.load(images_path, mmap_mode="r"), split.labels)
    del split
    splits.clear()  # Free the decoded arrays before reading the files back.
    release_freed_memory()
    summary = {"splits": list(mapped), "caveat": caveat, "fingerprint": compute_fingerprint(mapped)}
    write_atomically(entry / _SUMMARY_FILE, json.dumps(summary).encode())
