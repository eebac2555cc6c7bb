"""Reading a directory of images: flat, nested, or with a subdirectory for each class."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from uda_bench.data.images.decoding import is_image_name
from uda_bench.data.images.manifest import ImageManifest, get_display_path
from uda_bench.utils import console
from uda_bench.utils.errors import UserError

MAX_IMAGE_COUNT = 5_000_000
# The files in which Hugging Face and Roboflow label a directory. No other name is trusted, since
# a CSV file beside images may hold predictions.
METADATA_FILE_NAMES = "metadata.jsonl", "metadata.csv", "_classes.csv"

# Entries that operating systems and tools create, and that can hold copies of images.
_SYSTEM_NAME = re.compile(
    r"__macosx|@eadir|thumbs\.db|desktop\.ini"
    r"|\.(ipynb_checkpoints|appledouble|cache|.*thumb.*|trash.*)",
    re.IGNORECASE,
)
# A dot before a digit is a decimal point, as in the class ".22 LR".
_HIDDEN_DIRECTORY_NAME = re.compile(r"\.(?!\d)")


def read_directory(
    directory: Path, archive_paths: Mapping[str, str] | None = None
) -> ImageManifest:
    """Label each image by its ancestor at the first level where the paths differ.

    An image beside those directories gets the label "".
    """
    archive_paths = dict(archive_paths or {})
    origin = Path(get_display_path(str(directory), archive_paths))
    paths, ignored_paths = list[str](), list[str]()
    for path in _iterate_files(str(directory), set()):
        if is_image_name(path):
            paths.append(path)
        elif os.path.basename(path) not in METADATA_FILE_NAMES:
            ignored_paths.append(path)
        if len(paths) > MAX_IMAGE_COUNT:
            raise UserError(f"{origin} has more than the limit of {MAX_IMAGE_COUNT:,} images.")
    example = get_display_path(ignored_paths[0], archive_paths) if ignored_paths else ""
    if not paths:
        hint = f" It has other files, such as {example}." if example else ""
        raise UserError(f"There are no images in {origin}.{hint}")
    if example:
        console.log_info(
            f"Ignoring {len(ignored_paths):,} files that are not images, such as {example}"
        )

    parents = [path[: path.rfind(os.sep) + 1] for path in paths]
    root, labels = _label_directories(dict.fromkeys(parents))
    if len(labels) == 1:  # The images are all in one directory, which may be a class.
        image_labels = [Path(root).name] * len(paths) if Path(root) != directory else None
        return ImageManifest(origin, paths, image_labels, True, archive_paths=archive_paths)
    inner_labels = _label_inner_directories(labels)
    has_inner_labels = any(inner_labels.values())
    label_directory = get_display_path(os.path.dirname(root), archive_paths)
    return ImageManifest(
        origin,
        paths,
        [labels[parent] for parent in parents],
        has_directory_labels=True,
        label_error=_describe_hidden_class(root, label_directory),
        label_directory=label_directory,
        inner_labels=[inner_labels[parent] for parent in parents] if has_inner_labels else None,
        archive_paths=archive_paths,
    )


def _label_directories(directories: Collection[str]) -> tuple[str, dict[str, str]]:
    """Return the common ancestor of `directories`, and each one's first component below it.

    The ancestor may be deep, as in amazon/images/CLASS. All paths end with a separator.
    """
    prefix = os.path.commonprefix(list(directories))  # noqa: RUF071
    root = prefix[: prefix.rfind(os.sep) + 1]
    return root, {path: path[len(root) :].partition(os.sep)[0] for path in directories}


def _label_inner_directories(labels: Mapping[str, str]) -> dict[str, str]:
    """Label the directories that share a label as if they were a collection of their own."""
    groups = defaultdict(list)
    for directory, label in labels.items():
        groups[label].append(directory)
    inner_labels: dict[str, str] = {}
    for directories in groups.values():
        inner_labels |= _label_directories(directories)[1]
    return inner_labels


def _describe_hidden_class(root: str, display_root: str) -> str:
    """Return an error message if a hidden directory in `root` has images, and otherwise ""."""
    for name in sorted(filter(_HIDDEN_DIRECTORY_NAME.match, os.listdir(root))):
        is_candidate = not _SYSTEM_NAME.fullmatch(name) and os.path.isdir(root + name)
        if is_candidate and any(map(is_image_name, os.listdir(root + name))):
            return (
                f"The hidden directory {os.path.join(display_root, name)} has images. Rename it "
                "without the dot if it is a class, and otherwise move it elsewhere."
            )
    return ""


def _iterate_files(directory: str, ancestors: set[str]) -> Iterator[str]:
    """Yield sorted paths, as strings since there may be millions. Skip links to `ancestors`."""
    if (real_path := os.path.realpath(directory)) in ancestors:
        return
    with os.scandir(directory) as entries:
        is_directory = {entry.name: entry.is_dir() for entry in entries}
    prefix = directory.rstrip(os.sep) + os.sep
    for name in sorted(is_directory):
        if not is_directory[name]:
            if not name.startswith(".") and not _SYSTEM_NAME.fullmatch(name):
                yield prefix + name
        elif not _HIDDEN_DIRECTORY_NAME.match(name) and not _SYSTEM_NAME.fullmatch(name):
            yield from _iterate_files(prefix + name, ancestors | {real_path})
