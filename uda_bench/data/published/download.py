"""Download a dataset from the first source that works, and keep only verified files."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import gdown
import requests
from gdown.parse_url import is_google_drive_url

from uda_bench.data.archives import CORRUPT_ARCHIVE_ERRORS, UnsafeArchiveError, check_intact
from uda_bench.data.formats.parquet import open_parquet
from uda_bench.data.published import snapshots
from uda_bench.data.published.discovery import (
    DatasetLocation,
    find_missing_files,
    is_nonempty_directory,
    locate_dataset,
)
from uda_bench.data.published.spec import (
    DatasetSpec,
    GitHubSnapshot,
    HubSnapshot,
    RemoteFile,
    Snapshot,
    get_hub_url,
)
from uda_bench.utils import console
from uda_bench.utils.files import lock_directory

CONNECT_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS = 4, 30

_NO_CONNECTION = "no connection"

# A URL, and the function that downloads it into a staging directory and returns the result.
type Source = tuple[str, Callable[[str, Path], list[Path]]]


class DownloadError(Exception):
    """One source failed. The message is a short reason."""


class Downloader:
    """Downloads one dataset into its subdirectory of `data_directory`."""

    def __init__(self, data_directory: Path, dataset_spec: DatasetSpec) -> None:
        self._data_directory, self._dataset_spec = data_directory, dataset_spec
        self._output_directory = data_directory / dataset_spec.directory_name
        self._mirror_url = os.environ.get("UDA_BENCH_MIRROR", "").rstrip("/")
        self._failure_by_host: dict[str, str] = {}

    def download_dataset(self) -> DatasetLocation | None:
        """Complete the first distribution that is available, or return None if all sources fail."""
        with lock_directory(self._output_directory):
            if location := locate_dataset(self._data_directory, self._dataset_spec):
                return location  # Another process downloaded it while this one waited.
            downloaded_names = set()
            for distribution in self._dataset_spec.distributions:
                for file in find_missing_files(
                    self._data_directory, self._dataset_spec, distribution
                ):
                    if not self._download_file(file):
                        break
                    downloaded_names.add(file.name)
                if location := locate_dataset(self._data_directory, self._dataset_spec):
                    # Delete this call's downloads for distributions that stayed incomplete.
                    for name in downloaded_names - {file.name for file in location[0].files}:
                        (self._output_directory / name).unlink(missing_ok=True)
                    return location
        return None

    def format_failures(self) -> str:
        """Return each failed host with the reason for its first failure."""
        return "; ".join(f"{host}: {reason}" for host, reason in self._failure_by_host.items())

    def _download_file(self, file: RemoteFile) -> bool:
        """Try the sources of `file` in order, and return whether one succeeded."""
        for url, fetch in self._iterate_sources(file):
            host = urlsplit(url).hostname or url
            if self._failure_by_host.get(host) == _NO_CONNECTION:
                continue  # Wait for at most one connection timeout per host.
            try:
                with _create_staging_directory(self._output_directory) as staging_directory:
                    for path in fetch(url, staging_directory):
                        output_path = self._output_directory / path.name
                        # A snapshot contains all domains, and the user may have some already.
                        if path.is_file() or not is_nonempty_directory(output_path):
                            path.replace(output_path)
                return True
            except DownloadError as error:
                self._failure_by_host.setdefault(host, str(error))
        return False

    def _iterate_sources(self, file: RemoteFile) -> Iterator[Source]:
        for url in self._get_mirror_urls(file.name) or file.urls:
            yield url, partial(_fetch_file, file)
        for snapshot in file.snapshots:
            if isinstance(snapshot, GitHubSnapshot):
                for url in self._get_mirror_urls(f"{snapshot.archive_stem}.zip") or [snapshot.url]:
                    yield url, partial(_fetch_github_snapshot, snapshot)
            elif isinstance(snapshot, HubSnapshot) and not self._mirror_url:
                yield snapshot.api_url, partial(_fetch_hub_snapshot, snapshot)

    def _get_mirror_urls(self, file_name: str) -> list[str]:
        if not self._mirror_url:
            return []
        paths = f"{self._dataset_spec.directory_name}/{file_name}", file_name
        return [f"{self._mirror_url}/{path}" for path in paths]


@contextmanager
def _create_staging_directory(parent: Path) -> Iterator[Path]:
    """The name is fixed, so that the next download deletes what a killed process left."""
    directory = parent / ".download"
    shutil.rmtree(directory, ignore_errors=True)
    (directory / "extracted").mkdir(parents=True)
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def _fetch_file(file: RemoteFile, url: str, staging_directory: Path) -> list[Path]:
    path = staging_directory / file.name
    _stream_to_file(url, path)
    if file.checksum:
        if not file.matches_checksum(path):
            raise DownloadError("checksum mismatch")
        return [path]
    with _convert_format_errors(path):
        if path.suffix == ".parquet":
            open_parquet(path).close()  # This reads the footer, at the end of the file.
        else:
            check_intact(path)
    return [path]


def _fetch_github_snapshot(
    snapshot: GitHubSnapshot, url: str, staging_directory: Path
) -> list[Path]:
    archive = staging_directory / f"{snapshot.archive_stem}.zip"
    _stream_to_file(url, archive)
    with _convert_format_errors(archive):
        snapshots.extract_commit_archive(archive, snapshot, staging_directory / "extracted")
    return _verify_snapshot(snapshot, staging_directory / "extracted")


def _fetch_hub_snapshot(snapshot: HubSnapshot, url: str, staging_directory: Path) -> list[Path]:
    _stream_to_file(url, index_path := staging_directory / "index.json")
    with _convert_format_errors(index_path):
        names = [
            sibling["rfilename"] for sibling in json.loads(index_path.read_bytes())["siblings"]
        ]
    for index, name in enumerate(name for name in names if name.endswith(".parquet")):
        shard = staging_directory / f"shard{index}.parquet"
        _stream_to_file(get_hub_url(snapshot.repository, snapshot.revision, name), shard)
        with _convert_format_errors(shard):
            snapshots.extract_parquet_shard(shard, staging_directory / "extracted")
        shard.unlink()
    return _verify_snapshot(snapshot, staging_directory / "extracted")


def _verify_snapshot(snapshot: Snapshot, directory: Path) -> list[Path]:
    """Return the entries of `directory` if its content is the pinned one."""
    file_count, fingerprint = snapshots.compute_content_fingerprint(directory)
    if file_count != snapshot.file_count:
        raise DownloadError(f"{file_count:,} files, expected {snapshot.file_count:,}")
    if fingerprint != snapshot.fingerprint:
        raise DownloadError("content fingerprint mismatch")
    return sorted(directory.iterdir())


@contextmanager
def _convert_format_errors(path: Path) -> Iterator[None]:
    """Raise DownloadError for invalid content. Errors of the file system pass through."""
    try:
        yield
    except UnsafeArchiveError as error:
        raise DownloadError(f"{path.name} has an unsafe path or exceeds the size limit") from error
    except (*CORRUPT_ARCHIVE_ERRORS, ValueError, LookupError, TypeError, OSError) as error:
        if getattr(error, "errno", None):  # Decoders raise OSError without an errno.
            raise
        raise DownloadError(f"{path.name} is truncated or corrupt") from error


def _stream_to_file(url: str, path: Path) -> None:
    """gdown submits Google Drive's confirmation form, and sends a plain GET to other hosts."""
    with path.open("wb") as file, _track_download_progress(path.name) as report_progress:
        try:
            gdown.download(
                url,
                file,
                quiet=True,
                use_cookies=False,  # Otherwise it sends the user's saved Google session.
                user_agent=None if is_google_drive_url(url) else "uda-bench",
                timeout=(CONNECT_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS),
                progress=report_progress,
            )
        except requests.HTTPError as error:
            raise DownloadError(f"HTTP {error.response.status_code}") from error
        except gdown.FileURLRetrievalError as error:
            raise DownloadError("file not found, not shared or over its quota") from error
        except ValueError as error:
            raise DownloadError("not an http or https URL") from error
        except (requests.RequestException, gdown.DownloadError) as error:
            if isinstance(error, requests.ConnectionError) and not file.tell():
                raise DownloadError(_NO_CONNECTION) from error
            raise DownloadError(f"transfer failed after {file.tell():,} bytes") from error
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def _track_download_progress(file_name: str) -> Iterator[Callable[[int, int | None], None]]:
    """Yield a callback for gdown. The progress bar opens at the first chunk, given the size."""
    advance, reported_bytes = None, 0

    def report_progress(received_bytes: int, total_bytes: int | None) -> None:
        nonlocal advance, reported_bytes
        if not advance:
            console.log_info(label := f"Downloading {file_name}")
            advance = stack.enter_context(console.track_progress(label, total_bytes))
        advance(received_bytes - reported_bytes)
        reported_bytes = received_bytes

    with ExitStack() as stack:
        yield report_progress
