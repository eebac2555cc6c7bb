"""Detection of a source whose first directory level has domains or splits, not classes."""

import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from uda_bench.data.class_names import format_names, normalize_name
from uda_bench.data.images.label_names import infer_number_names
from uda_bench.data.images.manifest import ImageManifest, get_parent_name
from uda_bench.utils.errors import UserError

MAX_SUGGESTED_SOURCES = 12

# Splits of flat images have the same structure as classes, so only their names identify them.
_SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "test", "testing"}


def check_source_layout(source: ImageManifest, targets: Sequence[ImageManifest]) -> None:
    """Raise unless the labels of `source` are classes.

    DOMAIN/CLASS and CLASS/VIEW trees have the same structure. The classes are the level whose
    names the targets share, or else the level that does not have the names of splits.
    """
    outer_names = _normalize_names(source.labels)
    if source.inner_labels and not _has_splits_within_classes(source):
        inner_names = _normalize_names(source.inner_labels)
        target_names = _normalize_names(
            name for target in targets for name in _get_candidate_names(target, inner_names)
        )
        outer_matches = len(outer_names & target_names)
        inner_matches = len(inner_names & target_names)
        is_ambiguous = inner_matches == outer_matches and _has_repeated_inner_labels(source)
        if inner_matches > outer_matches or is_ambiguous:
            raise _create_layout_error(source)
    if _are_split_names(outer_names):
        raise UserError(
            f"The labels of {source.origin} ({format_names(sorted(outer_names))}) look like "
            "splits, not classes. Pass one split as the source, with its classes."
        )


def _has_splits_within_classes(source: ImageManifest) -> bool:
    """Return whether `source` is CLASS/SPLIT. In DOMAIN/SPLIT/CLASS, the images are deeper."""
    parent_names = map(get_parent_name, source.paths)
    return _normalize_names([*(source.inner_labels or ()), *parent_names]) <= _SPLIT_NAMES


def _are_split_names(names: set[str]) -> bool:
    """Return whether several names are those of splits, or all contain one, as seg_train does."""
    split_words = [_SPLIT_NAMES.intersection(name.split()) for name in names]
    return len(names & _SPLIT_NAMES) > 1 or (
        all(split_words) and len(set[str]().union(*split_words)) > 1
    )


def _normalize_names(names: Iterable[str] | None) -> set[str]:
    return set(map(normalize_name, set(names or ()))) - {""}


def _get_candidate_names(target: ImageManifest, source_inner_names: set[str]) -> Iterable[str]:
    """Return the labels of `target`, or the directory names that its numbers stand for.

    A target that repeats the source's inner names is as ambiguous as the source, and has none.
    """
    if source_inner_names & _normalize_names(target.inner_labels) and _has_repeated_inner_labels(
        target
    ):
        return ()
    return infer_number_names(target).values() or target.labels or ()


def _has_repeated_inner_labels(manifest: ImageManifest) -> bool:
    """Return whether two or more inner names, and most images' names, recur across directories."""
    if not (manifest.labels and manifest.inner_labels):
        return False
    image_counts = Counter(zip(manifest.labels, manifest.inner_labels, strict=True))
    keys = {(outer, inner): normalize_name(inner) for outer, inner in image_counts if inner}
    directory_counts = Counter(keys.values())
    repeated = [label_pair for label_pair, key in keys.items() if directory_counts[key] > 1]
    repeated_image_count = sum(image_counts[label_pair] for label_pair in repeated)
    return len({keys[label_pair] for label_pair in repeated}) > 1 and (
        2 * repeated_image_count > sum(image_counts[label_pair] for label_pair in keys)
    )


def _create_layout_error(source: ImageManifest) -> UserError:
    assert source.labels and source.inner_labels and source.label_directory
    label_pairs = dict.fromkeys(zip(source.labels, source.inner_labels, strict=True))
    outer_names = list(dict.fromkeys(outer for outer, inner in label_pairs if inner))
    inner_names = dict.fromkeys(inner for _, inner in label_pairs if inner)
    root = Path(source.label_directory)
    options = [f"--source {shlex.quote(str(root / name))}" for name in outer_names]
    if len(options) > MAX_SUGGESTED_SOURCES:
        options[2:] = ["..."]
    message = (
        f"The subdirectories of {root} ({format_names(outer_names)}) look like splits or domains, "
        f"not classes: they contain the directories {format_names(inner_names)}.\n"
        "If those are the classes, pass one subdirectory, or pool several:\n"
        f"  {' '.join(options)}\n"
        f"If the classes are {format_names(outer_names)}, pass a list of paths and labels"
    )
    if not root.is_dir():  # An archive.
        return UserError(f"{message}.")
    suffixes = sorted({path.rpartition(".")[2].lower() for path in source.paths})
    patterns = " -o ".join(f"-iname '[!.]*.{suffix}'" for suffix in suffixes)
    return UserError(
        f"{message}:\n  (cd {shlex.quote(str(root))} && find -L . {patterns} | "
        "awk -F/ '{print $0 \"\\t\" $2}' > labels.tsv)\n"
        f"  --source {shlex.quote(str(root / 'labels.tsv'))}"
    )
