"""The description of a public dataset: its files, their sources and their reader."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from uda_bench.data.dataset import Splits


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """A pinned revision of a repository that contains a dataset's individual files.

    A snapshot is verified by its extracted content, since the host may repack the download.
    """

    repository: str  # OWNER/NAME.
    revision: str
    file_count: int
    fingerprint: str  # See snapshots.compute_content_fingerprint.


@dataclass(frozen=True, kw_only=True)
class GitHubSnapshot(Snapshot):
    """The files below `subdirectory` of a commit whose names match `file_name_pattern`."""

    subdirectory: str
    file_name_pattern: str
    # Where to extract them, relative to the dataset's directory.
    output_subdirectory: str = ""

    @property
    def url(self) -> str:
        return f"https://github.com/{self.repository}/archive/{self.revision}.zip"

    @property
    def archive_stem(self) -> str:
        """GitHub's name for the archive and for its top-level directory."""
        return f"{self.repository.partition('/')[2]}-{self.revision}"


@dataclass(frozen=True, kw_only=True)
class HubSnapshot(Snapshot):
    """Parquet shards on the Hugging Face hub, with the columns image, domain and label."""

    @property
    def api_url(self) -> str:
        """The endpoint that lists the revision's files."""
        return f"https://huggingface.co/api/datasets/{self.repository}/revision/{self.revision}"


@dataclass(frozen=True)
class RemoteFile:
    """One file of a dataset, with its sources and the names that it has after unpacking."""

    name: str
    urls: Sequence[str] = ()
    checksum: str | None = None  # "sha256:..." or "md5:..."
    unpacked_file_names: Sequence[str] = ()
    unpacked_directory_names: Sequence[str] = ()
    # Tried after `urls`. Each extracts to one of `unpacked_directory_names`.
    snapshots: Sequence[Snapshot] = ()

    def matches_checksum(self, path: Path) -> bool:
        assert self.checksum
        algorithm, _, expected_digest = self.checksum.partition(":")
        with path.open("rb") as file:
            digest = hashlib.file_digest(
                file, lambda: hashlib.new(algorithm, usedforsecurity=False)
            )
        return digest.hexdigest() == expected_digest


@dataclass(frozen=True)
class DatasetDistribution:
    """A set of files that contains the dataset."""

    files: Sequence[RemoteFile]
    # Takes one path per file, packed or unpacked. None for a directory of photos.
    reader: Callable[..., Splits] | None = None
    # How it differs from the official copy, even with the official image counts.
    caveat: str | None = None
    # Whether it is a small subset, which is downloaded only when all other sources fail.
    is_sample: bool = False


@dataclass(frozen=True)
class DatasetSpec:
    """A public dataset, with its `distributions` in order of preference."""

    name: str
    classes: Sequence[str]
    distributions: Sequence[DatasetDistribution]
    # The number of images in each split of the official copy.
    image_counts: Mapping[str, int] = field(default_factory=dict)
    padded: bool = False
    # A web page for downloading it manually.
    download_page: str = ""
    # For one domain of a photo benchmark, the name of the domain's directory.
    photo_directory: str = ""

    @property
    def directory_name(self) -> str:
        """The subdirectory of the data directory. The domains of a benchmark share one."""
        return self.name.partition("/")[0]

    def describe_count_mismatch(self, splits: Splits) -> str | None:
        """Return how the sizes of `splits` differ from `image_counts`, or None if they do not."""
        differences = [
            f"{len(splits[name]):,} {name} images where the full set has {image_count:,}"
            for name, image_count in self.image_counts.items()
            if len(splits[name]) != image_count
        ]
        return ", ".join(differences) or None


def get_drive_urls(file_id: str, resource_key: str | None = None) -> list[str]:
    """Return the download URLs of a Google Drive file."""
    url = f"https://drive.google.com/uc?id={file_id}"
    if not resource_key:
        return [url]
    # gdown drops the resource key from a drive.google.com URL. This one is the target of Drive's
    # confirmation form, and gdown requests it unchanged.
    query = f"id={file_id}&export=download&confirm=t&resourcekey={resource_key}"
    return [f"https://drive.usercontent.google.com/download?{query}", url]


def get_hub_url(repository: str, revision: str, path: str) -> str:
    """Return the download URL of a file in a dataset repository on the Hugging Face hub."""
    return f"https://huggingface.co/datasets/{repository}/resolve/{revision}/{path}"
