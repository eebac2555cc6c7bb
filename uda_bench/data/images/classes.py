"""The classes of the sources, and the matching of any manifest's labels to them by name."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from uda_bench.data.class_names import (
    check_numbering,
    check_spelling,
    check_target_classes,
    format_names,
    normalize_name,
    sort_names,
)
from uda_bench.data.dataset import Indices
from uda_bench.data.images.label_names import get_label_names, infer_number_names
from uda_bench.data.images.manifest import ImageManifest
from uda_bench.data.images.tree_layout import check_source_layout
from uda_bench.utils import console
from uda_bench.utils.errors import UserError

MAX_CLASS_COUNT = 10_000

# Unless the source has such a class, these mark target images without a label.
_UNLABELED_NAMES = {"-1", "?", "unlabeled", "unlabelled"}


class ClassIndex:
    """The source's class `names`, and the name for each of the `numbers` in its list file."""

    def __init__(self, names: Sequence[str], numbers: Mapping[str, str] | None = None) -> None:
        self.names, self.numbers = tuple(names), dict(numbers or {})
        self._normalized_names = set(map(normalize_name, names))

    @classmethod
    def from_manifest(cls, source: ImageManifest) -> ClassIndex:
        return cls.from_sources([source])[0]

    @classmethod
    def from_sources(
        cls, sources: Sequence[ImageManifest], targets: Sequence[ImageManifest] = ()
    ) -> tuple[ClassIndex, list[Indices]]:
        """Return the union of the sources' classes, and each source's labels as indices into it.

        `targets` only resolve ambiguities: which level of a tree has the classes, and whether
        a label such as NA is a class.
        """
        target_directories = {
            label for target in targets if target.has_directory_labels
            for label in set(target.labels or ())
        }  # fmt: skip
        for source in sources:
            _check_source(source, targets)
        number_names = list(map(infer_number_names, sources))
        numbers = _merge_number_names(number_names)
        names: set[str] = set()
        image_names = []
        for source, source_numbers in zip(sources, number_names, strict=True):
            label_names = get_label_names(source, source_numbers or numbers, target_directories)
            matches = _match_names(set(label_names.values()), names)
            label_names = {label: matches[name] for label, name in label_names.items()}
            image_names.append([label_names[label] for label in source.labels or ()])
            if names:
                _check_poolable(Counter(image_names[-1]), sort_names(names), source)
            names.update(matches.values())
        sorted_names = sort_names(names)
        if not 2 <= len(names) <= MAX_CLASS_COUNT:
            origins = " and ".join(str(source.origin) for source in sources)
            raise UserError(
                f"The source needs 2 to {MAX_CLASS_COUNT:,} classes, "
                f"and {origins} has {len(names):,}: {format_names(sorted_names)}."
            )
        labels = [convert_to_indices(source_names, sorted_names) for source_names in image_names]
        return cls(sorted_names, numbers), labels

    def get_label_indices(self, manifest: ImageManifest) -> Indices | None:
        """Return each image's class index, or None if `manifest` is unlabeled.

        A class that the source lacks gets an index of `len(self.names)` or more.
        """
        if (image_names := self.match_labels(manifest)) is None:
            return None
        return convert_to_indices(image_names, self.extend_names(image_names))

    def match_labels(self, manifest: ImageManifest) -> list[str] | None:
        """Return each image's class name as the source spells it, or None if unlabeled."""
        if manifest.label_error:
            raise UserError(manifest.label_error)
        if manifest.has_directory_labels:
            manifest = self._select_directory_level(manifest)
        if not manifest.labels:
            return None
        _check_fully_labeled(manifest)
        labels, markers = set(manifest.labels), _UNLABELED_NAMES - self._normalized_names
        missing_labels = {label for label in labels if normalize_name(label) in markers}
        if missing_labels == labels:
            return None
        if missing_labels - manifest.missing_label_errors.keys():
            raise UserError(
                f"Some images of {manifest.origin} have the label {min(missing_labels)!r}. Label "
                "every image, or none. To test on the labeled ones, pass them as --target-test."
            )
        numbers = infer_number_names(manifest)
        if not self._count_known(numbers.values()):
            numbers = self.numbers
            check_numbering(labels, numbers, manifest.origin)
        label_names = get_label_names(manifest, numbers, self.names)
        matches = _match_names(set(label_names.values()), self.names)
        label_names = {label: matches[name] for label, name in label_names.items()}
        image_names = [label_names[label] for label in manifest.labels]
        check_target_classes(Counter(image_names), self.names, manifest.origin)
        return image_names

    def extend_names(self, names: Iterable[str]) -> tuple[str, ...]:
        """Return the source's class names, followed by those of `names` that it lacks."""
        return *self.names, *sort_names(set(names).difference(self.names))

    def __str__(self) -> str:
        return f"{len(self.names):,} classes ({format_names(self.names)})"

    def _count_known(self, names: Iterable[str]) -> int:
        return len(self._normalized_names.intersection(map(normalize_name, set(names))))

    def _select_directory_level(self, manifest: ImageManifest) -> ImageManifest:
        """Return `manifest` labeled by the directory level that names the most classes, if any."""
        labels, inner_labels = manifest.labels or [], manifest.inner_labels or [""]
        known_count = self._count_known(labels)
        if all(inner_labels) and self._count_known(inner_labels) > max(
            known_count, len(set(inner_labels)) // 2
        ):
            directories = format_names(dict.fromkeys(labels))
            console.log_info(f"Pooling the subdirectories of {manifest.origin} ({directories}).")
            return replace(manifest, labels=inner_labels)
        if labels and not known_count:
            directories = format_names(filter(None, dict.fromkeys(labels)))
            console.log_info(
                f"No subdirectory of {manifest.origin} ({directories}) is named after a class "
                f"({format_names(self.names)}), so its images count as unlabeled."
            )
            return replace(manifest, labels=None)
        return manifest


def convert_to_indices(image_names: Sequence[str], class_names: Sequence[str]) -> Indices:
    indices = {name: index for index, name in enumerate(class_names)}
    return np.array([indices[name] for name in image_names], np.int64)


def _match_names(names: Collection[str], class_names: Collection[str]) -> dict[str, str]:
    """Map each name to its class, or else to itself. Distinct names never share a class."""
    matches: dict[str, str] = {}
    for get_key in (lambda name: unicodedata.normalize("NFC", name), normalize_name):
        unmatched: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for name in sorted(set(names).difference(matches)):
            unmatched[get_key(name)][0].append(name)
        for class_name in sorted(set(class_names).difference(matches.values())):
            unmatched[get_key(class_name)][1].append(class_name)
        for spellings, candidates in filter(all, unmatched.values()):
            if len(spellings) + len(candidates) > 2:
                raise UserError(
                    f"Cannot match {format_names(spellings)} to the source's "
                    f"{format_names(candidates)} unambiguously. Use the source's exact spelling."
                )
            matches[spellings[0]] = candidates[0]
    return {name: matches.get(name, name) for name in names}


def _merge_number_names(number_names: Sequence[Mapping[str, str]]) -> dict[str, str]:
    """Return the union of the sources' numberings, or an empty one if they conflict."""
    merged: dict[str, str] = {}
    for numbers in number_names:
        for number, name in numbers.items():
            if normalize_name(merged.setdefault(number, name)) != normalize_name(name):
                return {}
    return merged if len(set(merged.values())) == len(merged) else {}


def _check_source(source: ImageManifest, targets: Sequence[ImageManifest]) -> None:
    if source.label_error:
        raise UserError(source.label_error)
    if not source.labels:
        raise UserError(
            f"The source {source.origin} has no labels. Give it a subdirectory for each class, "
            "or pass a file that lists its paths and labels."
        )
    for name in filter(re.compile(r"[\ud800-\udfff]").search, set(source.labels)):
        raise UserError(f"The directory name {name!a} in {source.origin} is not UTF-8. Rename it.")
    check_source_layout(source, targets)
    _check_fully_labeled(source)


def _check_poolable(
    image_counts: Mapping[str, int], class_names: Sequence[str], source: ImageManifest
) -> None:
    """Raise if `source` probably has the earlier sources' classes under other names."""
    is_numbered = [all(map(str.isdecimal, names)) for names in (image_counts, class_names)]
    if is_numbered[0] != is_numbered[1] and image_counts.keys().isdisjoint(class_names):
        raise UserError(
            f"{source.origin} has the classes {format_names(image_counts)}, and the sources "
            f"before it have {format_names(class_names)}. Classes match by name, so label all "
            "sources with names, or all with numbers."
        )
    check_spelling(image_counts, class_names, source.origin)


def _check_fully_labeled(manifest: ImageManifest) -> None:
    if manifest.labels and "" in manifest.labels:
        raise UserError(
            f"{manifest.display_paths[manifest.labels.index('')]} is beside the class "
            "directories. Move it into one, or remove it."
        )
