"""Reading the manifest of a directory, archive, list file, image or array."""

import os
from dataclasses import replace
from functools import cache
from pathlib import Path

from uda_bench.data import archives
from uda_bench.data.cache import ensure_entry, get_entry_directory
from uda_bench.data.class_names import are_equivalent_labelings
from uda_bench.data.images.arrays import ARRAY_SUFFIXES, Arrays, read_array_manifest, store_arrays
from uda_bench.data.images.decoding import is_image_name
from uda_bench.data.images.directories import METADATA_FILE_NAMES, read_directory
from uda_bench.data.images.list_files import read_list_file
from uda_bench.data.images.manifest import ImageManifest, get_display_path
from uda_bench.data.images.path_resolver import simplify_path
from uda_bench.utils import console
from uda_bench.utils.errors import UserError
from uda_bench.utils.files import StrPath

Collection = StrPath | Arrays

_SPREADSHEET_SUFFIXES = ".xlsx", ".xls", ".ods", ".numbers"


def resolve_collection_path(collection: Collection, name: str, cache_directory: Path) -> Path:
    """Return the path of `collection`. Arrays are first stored in a file called `name`."""
    if isinstance(collection, str | os.PathLike):
        return Path(collection).expanduser()
    return store_arrays(collection, name, cache_directory)


def read_manifest(path: Path, cache_directory: Path) -> ImageManifest:
    """Read `path`, which may lead through an archive, as in photos.zip/train."""
    archive_paths: dict[str, str] = {}

    @cache
    def open_archive(candidate: Path) -> Path:
        directory = extract_if_archive(candidate, cache_directory)
        if directory != candidate:
            archive = get_display_path(simplify_path(str(candidate)), archive_paths)
            archive_paths[str(directory)] = archive
        return directory

    local_path = Path()
    for part in path.parts:
        if not (local_path / part).exists():
            raise UserError(f"There is no directory or file {path}.")
        local_path = open_archive(local_path / part)

    if local_path.is_dir():
        manifest = _apply_metadata(read_directory(local_path, archive_paths), local_path)
    elif is_image_name(path.name):
        manifest = ImageManifest(path, [str(local_path)])
    elif path.suffix.lower() in _SPREADSHEET_SUFFIXES:
        raise UserError(f'{path} is a spreadsheet. Save it as "CSV UTF-8".')
    elif path.suffix.lower() == ".json":
        raise UserError(f"{path} is JSON. Save its paths and labels as CSV, or as .jsonl.")
    elif path.suffix.lower() in ARRAY_SUFFIXES:
        return read_array_manifest(local_path, cache_directory)
    else:
        manifest = read_list_file(local_path, open_archive=open_archive)
    return replace(manifest, origin=path, archive_paths=archive_paths)


def extract_if_archive(path: Path, cache_directory: Path) -> Path:
    """Return the cache directory with the members of an archive, and any other `path` as it is."""
    if path.is_dir() or not archives.is_archive(path):
        return path
    entry = get_entry_directory(cache_directory, "unpacked", [path])
    directory = Path(simplify_path(str(entry / "files")))
    ensure_entry(entry, directory.is_dir, lambda: archives.extract_archive(path, directory))
    return directory


def _apply_metadata(manifest: ImageManifest, directory: Path) -> ImageManifest:
    """Label the images of `directory` from a metadata file above them all, if it has labels."""
    ancestor = Path(os.path.commonpath([manifest.paths[0], manifest.paths[-1]]))
    parents = [ancestor, *ancestor.parents][: len(ancestor.parts) - len(directory.parts) + 1]
    candidates = (parent / name for parent in parents for name in METADATA_FILE_NAMES)
    if not (metadata_path := next(filter(Path.is_file, candidates), None)):
        return manifest
    display_path = get_display_path(str(metadata_path), manifest.archive_paths)
    try:
        metadata = _read_metadata(metadata_path, manifest)
    except UserError as error:  # The images are still usable, at least as an unlabeled target.
        console.log_warning(f"Ignoring {display_path}. {error}")
        return manifest
    if not metadata.labels:
        return manifest
    if not manifest.label_directory:
        console.log_info(f"Reading the labels from {display_path}")
        return metadata
    if are_equivalent_labelings(metadata.labels, manifest.labels or ()):
        return manifest
    return replace(
        manifest,
        label_error=f"The labels in {display_path} disagree with the subdirectories of "
        f"{manifest.label_directory}. Pass that file to use its labels, or else rename it.",
    )


def _read_metadata(path: Path, manifest: ImageManifest) -> ImageManifest:
    """Return the manifest of the list at `path`, with the images of `manifest` in their order."""
    metadata = read_list_file(path, require_label_header=True)
    if metadata.label_error:
        raise UserError(metadata.label_error)
    if not metadata.labels:
        return metadata
    labels = dict(zip(map(os.path.abspath, metadata.paths), metadata.labels, strict=True))
    image_labels = [labels.get(os.path.abspath(image), "") for image in manifest.paths]
    if "" in image_labels:
        unlisted_path = manifest.display_paths[image_labels.index("")]
        raise UserError(f"It lacks {unlisted_path}. Pass the file itself to use only its images.")
    return replace(metadata, paths=manifest.paths, labels=image_labels)
