"""List and delete cache entries, ignoring any other content of the cache directory."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from uda_bench.data.archives import iterate_files
from uda_bench.data.cache import ENTRY_NAME_PATTERN, METADATA_FILE
from uda_bench.utils.files import lock_directory

# Every name that an entry can contain.
_CONTENT_PATTERN = re.compile(
    r"\.lock|\.\w+\.partial|partial|files|(entry|summary|images)\.(json|npz)"
    r"|(\w+-)?(images|labels|groups)\.npy|\.?features\.npy"
)
# Release 0.3 stored arrays from Python in the cache, where its runs still read them.
_ARRAYS_PATTERN = re.compile(r"arrays-[0-9a-f]{16}")


class EntryInfo(NamedTuple):
    directory: Path
    byte_count: int
    origins: list[str]  # Empty for an incomplete entry, or one of release 0.3.
    is_rebuildable: bool


def list_entries(cache_directory: Path) -> list[EntryInfo]:
    """Return the entries of `cache_directory`, largest first."""
    return sorted(_iterate_entries(cache_directory), key=lambda entry: -entry.byte_count)


def prune_entries(cache_directory: Path, only_stale: bool = False) -> list[EntryInfo]:
    """Delete and return the rebuildable entries, or only those without an existing origin."""
    deleted = []
    for entry in list_entries(cache_directory):
        is_stale = not (entry.origins and all(map(os.path.exists, entry.origins)))
        if entry.is_rebuildable and (is_stale or not only_stale):
            with lock_directory(entry.directory):  # Wait for a process that is writing it.
                pass
            shutil.rmtree(entry.directory, ignore_errors=True)
            if not entry.directory.exists():
                deleted.append(entry)
    return deleted


def _iterate_entries(cache_directory: Path) -> Iterator[EntryInfo]:
    for directory in sorted(cache_directory.glob("*/")):
        is_rebuildable = bool(ENTRY_NAME_PATTERN.fullmatch(directory.name)) and all(
            _CONTENT_PATTERN.fullmatch(path.name) for path in directory.iterdir()
        )
        is_entry = is_rebuildable or _ARRAYS_PATTERN.fullmatch(directory.name)
        if is_entry and not directory.is_symlink():
            byte_count = sum(os.lstat(file).st_size for file in iterate_files(directory))
            yield EntryInfo(directory, byte_count, _read_origins(directory), is_rebuildable)


def _read_origins(directory: Path) -> list[str]:
    try:
        return json.loads((directory / METADATA_FILE).read_bytes())["origins"]
    except OSError, ValueError, LookupError, TypeError:
        return []
