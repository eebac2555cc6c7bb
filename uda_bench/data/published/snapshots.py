"""Extract a dataset's files from a repository snapshot, and fingerprint them."""

import hashlib
import json
import shutil
from pathlib import Path

from uda_bench.data.archives import iterate_files, iterate_members
from uda_bench.data.formats.parquet import iterate_rows, open_parquet
from uda_bench.data.published.spec import GitHubSnapshot


def extract_commit_archive(archive: Path, snapshot: GitHubSnapshot, output_directory: Path) -> None:
    """Extract the dataset's files, and skip the rest of the repository."""
    prefix = f"{snapshot.archive_stem}/{snapshot.subdirectory}/"
    for member_path, content in iterate_members(archive, snapshot.file_name_pattern):
        if member_path.startswith(prefix):
            relative_path = member_path.removeprefix(prefix).split("/")
            path = output_directory.joinpath(snapshot.output_subdirectory, *relative_path)
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                shutil.copyfileobj(content, file)


def extract_parquet_shard(shard: Path, output_directory: Path) -> None:
    """Write each row's image, without decoding it, to DOMAIN/CLASS/SHARD-ROW.jpg."""
    with open_parquet(shard) as parquet_file:
        features = json.loads(parquet_file.schema_arrow.metadata[b"huggingface"])["info"][
            "features"
        ]
        class_names = features["label"]["names"]
        for index, row in enumerate(iterate_rows(parquet_file)):
            directory = output_directory / row["domain"] / class_names[row["label"]]
            if not directory.resolve().is_relative_to(output_directory.resolve()):
                raise ValueError(f"row {index} has a domain or class name that is a path")
            directory.mkdir(parents=True, exist_ok=True)
            (directory / f"{shard.stem}-{index:05}.jpg").write_bytes(row["image"]["bytes"])


def compute_content_fingerprint(directory: Path) -> tuple[int, str]:
    """Return the number of files, and a digest of each file's subdirectory and content.

    File names are excluded, because Parquet shards do not store them.
    """
    entries = []
    for path in map(Path, iterate_files(directory)):
        with path.open("rb") as file:
            file_digest = hashlib.file_digest(file, "sha256").hexdigest()
        entries.append(f"{path.parent.relative_to(directory).as_posix()} {file_digest}\n")
    return len(entries), hashlib.sha256("".join(sorted(entries)).encode()).hexdigest()[:32]
