"""The image manifests and labels of a pair that is made of the user's own images."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from uda_bench.data.custom_paths import CustomDataPaths
from uda_bench.data.dataset import Indices
from uda_bench.data.images.classes import ClassIndex, convert_to_indices
from uda_bench.data.images.collection import read_manifest
from uda_bench.data.images.manifest import ImageManifest
from uda_bench.utils import console
from uda_bench.utils.errors import UserError

MAX_DOMAIN_NAME_LENGTH = 22


class LabeledManifest(NamedTuple):
    manifest: ImageManifest
    labels: Indices | None  # Indices into `CustomManifests.class_names`.


@dataclass(frozen=True)
class CustomManifests:
    sources: list[LabeledManifest]  # No two have the same file.
    target: LabeledManifest
    test: LabeledManifest | None
    classes: ClassIndex  # Those of the source.
    class_names: tuple[str, ...]  # Those of the source, then any that only the target has.
    source_name: str
    target_name: str


def read_custom_manifests(paths: CustomDataPaths, cache_directory: Path) -> CustomManifests:
    """Read the sources, the target and its test set, and match their classes by name."""
    source_paths = list(dict.fromkeys(map(Path, paths.sources)))
    target_paths = [Path(path) for path in (paths.target, paths.target_test) if path]
    sources = [read_manifest(path, cache_directory) for path in source_paths]
    targets = [read_manifest(path, cache_directory) for path in target_paths]
    classes, source_labels = ClassIndex.from_sources(sources, targets)
    image_names = list(map(classes.match_labels, targets))
    if paths.target_test and image_names[1] is None:
        raise UserError(f"--target-test needs labels, and {paths.target_test} has none.")
    for path, source in zip(source_paths, sources, strict=True):
        if path != target_paths[0] and not source.is_array and source.paths == targets[0].paths:
            raise UserError(f"{path} and {paths.target} resolve to the same files.")

    class_names = classes.extend_names(chain.from_iterable(filter(None, image_names)))
    target, *tests = (
        LabeledManifest(manifest, convert_to_indices(names, class_names) if names else None)
        for manifest, names in zip(targets, image_names, strict=True)
    )
    pooled = list(map(LabeledManifest, sources, source_labels, strict=True))
    if len(pooled) > 1:
        pooled = list(_remove_repeated_files(pooled))
    console.log_info(
        f"Source: {sum(len(source.manifest.paths) for source in pooled):,} images of {classes}. "
        f"Target: {len(target.manifest.paths):,} "
        f"{'unlabeled' if target.labels is None else 'labeled'} images."
    )
    domain_names = _get_domain_names(source_paths, target_paths[0])
    test = tests[0] if tests else None
    return CustomManifests(pooled, target, test, classes, class_names, *domain_names)


def _remove_repeated_files(sources: Sequence[LabeledManifest]) -> Iterator[LabeledManifest]:
    """Yield each source without the files of earlier sources, unless that leaves it empty."""
    resolve_directory = cache(os.path.realpath)
    first_entries: dict[tuple[str, str], tuple[int, ImageManifest]] = {}
    for manifest, labels in sources:
        assert labels is not None
        new_indices = []
        for index, (path, label) in enumerate(zip(manifest.paths, labels.tolist(), strict=True)):
            directory, _, name = path.rpartition(os.sep)
            key = resolve_directory(str(manifest.origin) if manifest.is_array else directory), name
            first_label, first_manifest = first_entries.setdefault(key, (label, manifest))
            if first_manifest is manifest:
                new_indices.append(index)
            elif first_label != label:
                raise UserError(
                    f"The sources {first_manifest.origin} and {manifest.origin} have different "
                    f"labels for {manifest.display_paths[index]}."
                )
        if new_indices:
            yield LabeledManifest(manifest.select_images(new_indices), labels[new_indices])


def _get_domain_names(sources: Sequence[Path], target: Path) -> tuple[str, str]:
    """Return file-name-safe names, from the last components in which the paths differ."""
    all_parts = (reversed(path.parts) for path in (target, *sources))
    for target_part, *source_parts in zip(*all_parts, strict=False):
        if set(source_parts) != {target_part}:
            names = sorted(set(filter(None, map(_slugify_name, source_parts))))
            source_name = "-".join(names)
            if len(source_name) > MAX_DOMAIN_NAME_LENGTH:
                source_name = f"{len(sources)}-sources"
            return source_name or "source", _slugify_name(target_part) or "target"
    return "source", "target"


def _slugify_name(file_name: str) -> str:
    stem = unicodedata.normalize("NFKD", file_name.partition(".")[0]).encode("ascii", "ignore")
    return re.sub(r"[^a-z0-9]+", "-", stem.decode().lower())[:MAX_DOMAIN_NAME_LENGTH].strip("-")
