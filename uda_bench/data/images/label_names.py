"""The class name that each label of one manifest stands for."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from uda_bench.data.class_names import format_names, normalize_name
from uda_bench.data.images.manifest import ImageManifest, get_parent_name
from uda_bench.utils.errors import UserError

# Below this fraction, a directory may be a camera or a date that only correlates with a class.
MIN_DIRECTORY_PURITY = 0.97


def get_label_names(
    manifest: ImageManifest, number_names: Mapping[str, str], known_names: Collection[str]
) -> dict[str, str]:
    """Map each distinct label to a class name. `known_names` are classes exactly as spelled."""
    known_names = set(known_names)
    for label, error in manifest.missing_label_errors.items():
        if label not in known_names:
            raise UserError(error)
    spelling_groups = defaultdict(list)
    for label in sorted(set(manifest.labels or ())):
        spelling_groups[normalize_name(label)].append(label)
    if any(len(spellings) > 1 for spellings in spelling_groups.values()):
        known_names.update(map(get_parent_name, manifest.paths))

    names: dict[str, str] = {}
    for key, spellings in spelling_groups.items():
        if key in number_names and not manifest.has_directory_labels:
            names |= dict.fromkeys(spellings, number_names[key])
        elif manifest.has_directory_labels or manifest.is_array or known_names >= set(spellings):
            first_spellings: dict[str, str] = {}
            for label in spellings:
                names[label] = first_spellings.setdefault(
                    unicodedata.normalize("NFC", label), label
                )
        elif _is_case_significant(spellings):
            raise UserError(
                f"The labels {format_names(spellings)} of {manifest.origin} differ only in case. "
                "Use one spelling if they are one class, and otherwise rename them."
            )
        else:  # A typed list may spell one class in several ways.
            names |= dict.fromkeys(spellings, spellings[0])
    return names


def _is_case_significant(spellings: list[str]) -> bool:
    """Return whether the spellings look like codes (AA, Aa, AaBb) and not like one word."""
    return len({re.sub("[^A-Za-z]", "", spelling) for spelling in spellings}) > 1 and any(
        len(spelling) <= 2 or re.search("[a-z][A-Z]", spelling) for spelling in spellings
    )


def infer_number_names(manifest: ImageManifest) -> dict[str, str]:
    """Map numeric labels to directory names, if each number has a named directory to itself."""
    if manifest.has_directory_labels or manifest.is_array or not manifest.labels:
        return {}
    numbers = {label: normalize_name(label) for label in set(manifest.labels)}
    if not all(map(str.isdecimal, numbers.values())):
        return {}
    directory_counts: dict[str, Counter[str]] = defaultdict(Counter)
    pair_counts = Counter(zip(manifest.labels, map(get_parent_name, manifest.paths), strict=True))
    for (label, directory), count in pair_counts.items():
        directory_counts[numbers[label]][directory] += count
    names = {}
    for number, counts in directory_counts.items():
        names[number], count = counts.most_common(1)[0]
        is_pure = count >= MIN_DIRECTORY_PURITY * counts.total()
        if not is_pure or normalize_name(names[number]).isdecimal():
            return {}
    return names if len(set(names.values())) == len(names) else {}
