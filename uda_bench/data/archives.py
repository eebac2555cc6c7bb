"""Read plain files, compressed files and archives, with limits on the decompressed size."""

import bz2
import gzip
import os
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from uda_bench.utils import console
from uda_bench.utils.errors import UserError

# An archive may decompress to the larger of MAX_COMPRESSION_RATIO times its size and the minimum.
MAX_COMPRESSION_RATIO, MIN_DECOMPRESSED_SIZE_LIMIT = 50, 64 << 20
MAX_DECOMPRESSED_FILE_SIZE = 256 << 20
MAX_MEMBER_COUNT = 5_000_000

CORRUPT_ARCHIVE_ERRORS = (
    EOFError,
    zlib.error,
    zipfile.BadZipFile,
    tarfile.TarError,
    gzip.BadGzipFile,
)

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}
_TAR_SUFFIXES = ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz"


class UnsafeArchiveError(UserError):
    """An archive has a link or a path outside its root, or exceeds the size limit."""


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith((".zip", *_TAR_SUFFIXES))


def read_bytes(path: Path) -> bytes:
    """Return the content of `path`, decompressed if its suffix is .gz or .bz2."""
    limit = min(get_max_decompressed_size(path.stat().st_size), MAX_DECOMPRESSED_FILE_SIZE)
    with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
        if len(content := file.read(limit + 1)) > limit:
            raise UnsafeArchiveError(f"{path} inflates beyond the limit of {limit:,} bytes.")
    return content


def iterate_members(path: Path, pattern: str) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield (POSIX path, file object) for the files whose base name matches `pattern`.

    `path` is an archive, a directory or a single file. Members are yielded in stored order, since
    a compressed tar file has no fast random access.
    """
    regex = re.compile(pattern, re.IGNORECASE)
    archive_name = path.name.lower() if path.is_file() else ""

    def matches_pattern(member_path: str) -> bool:
        name = member_path.rpartition("/")[2]
        return bool(regex.fullmatch(name)) and not name.startswith(
            "."
        )  # macOS adds "._" metadata files.

    if archive_name.endswith(".zip"):
        with zipfile.ZipFile(path, metadata_encoding="utf-8") as zip_file:
            validator = _MemberValidator(path)
            for info in zip_file.infolist():
                validator.validate_member(info.filename, info.file_size)
            for info in zip_file.infolist():
                if matches_pattern(member_name := info.filename.replace("\\", "/")):
                    with zip_file.open(info) as content:
                        yield member_name, content
    elif archive_name.endswith(_TAR_SUFFIXES):
        with tarfile.open(path) as tar:
            validator = _MemberValidator(path)
            for member in tar:
                validator.validate_member(member.name, member.size)
                if member.issym() or member.islnk():
                    raise UnsafeArchiveError(
                        f"{path} holds a link, {member.name}. Pack regular files only."
                    )
                if (
                    member.isfile()
                    and matches_pattern(member.name)
                    and (file := tar.extractfile(member))
                ):
                    yield member.name, file
            # tarfile treats a missing or incomplete header as the end of the archive.
            if tar.fileobj.tell() < tar.offset + tarfile.BLOCKSIZE:
                raise tarfile.ReadError("the end-of-archive marker is missing")
    else:
        for entry in iterate_files(path):
            if matches_pattern(member_name := entry.replace(os.sep, "/")):
                with open(entry, "rb") as content:
                    yield member_name, content


def read_members(path: Path, pattern: str) -> dict[str, bytes]:
    return {name: file.read() for name, file in iterate_members(path, pattern)}


def index_by_file_name(contents: dict[str, bytes]) -> dict[str, bytes]:
    return {name.rpartition("/")[2].lower(): content for name, content in contents.items()}


def extract_archive(path: Path, output_directory: Path) -> None:
    """Extract `path` to `output_directory`, which is created atomically."""
    console.log_info(f"Unpacking {path}, which happens only once")
    staging_directory = output_directory.with_name("partial")
    shutil.rmtree(staging_directory, ignore_errors=True)
    staging_directory.mkdir()
    try:
        for name, content in iterate_members(path, ".+"):
            destination = staging_directory.joinpath(*name.split("/"))
            destination.parent.mkdir(parents=True, exist_ok=True)
            with destination.open("wb") as file:
                shutil.copyfileobj(content, file)
        staging_directory.rename(output_directory)
    # zipfile raises RuntimeError for an encrypted member.
    except (*CORRUPT_ARCHIVE_ERRORS, UnicodeError, RuntimeError) as error:
        raise UserError(f"{path} cannot be unpacked: {str(error).splitlines()[0]}") from None
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def iterate_files(path: Path) -> Iterator[str]:
    """Yield `path`, or all files below it, as strings, which are cheaper than Path objects."""
    if not path.is_dir():
        yield str(path)
    for directory, subdirectories, names in os.walk(path, followlinks=True):
        subdirectories.sort()
        yield from (directory + os.sep + name for name in sorted(names))


def check_intact(path: Path) -> None:
    """Decompress `path` to its end, and raise if it is empty, truncated or corrupt."""
    size = 0
    if is_archive(path):
        for _, content in iterate_members(path, ".+"):
            while block := content.read(1 << 20):
                size += len(block)
    else:
        size = len(read_bytes(path))
    if not size:
        raise EOFError("the file is empty")


def get_max_decompressed_size(compressed_size: int) -> int:
    return max(MAX_COMPRESSION_RATIO * compressed_size, MIN_DECOMPRESSED_SIZE_LIMIT)


class _MemberValidator:
    """Validates each member's header before the member is decompressed."""

    def __init__(self, archive: Path) -> None:
        self._archive, self._limit = archive, get_max_decompressed_size(archive.stat().st_size)
        self._byte_count = self._member_count = 0

    def validate_member(self, name: str, size: int) -> None:
        if re.search(r"^[/\\]|(^|[/\\])(\w:|\.\.($|[/\\]))", name):
            raise UnsafeArchiveError(f"{self._archive} holds {name!r}, which escapes its root.")
        self._byte_count += size + tarfile.BLOCKSIZE  # Count the header too.
        self._member_count += 1
        if self._byte_count > self._limit or self._member_count > MAX_MEMBER_COUNT:
            raise UnsafeArchiveError(
                f"{self._archive} inflates beyond the limit of {MAX_COMPRESSION_RATIO} times its "
                f"size, or {MAX_MEMBER_COUNT:,} files. If you trust it, unpack it yourself."
            )
