"""Comparison of class names: equivalent spellings, likely misspellings, and sort order."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from difflib import SequenceMatcher
from itertools import islice

from uda_bench.utils.errors import UserError

MIN_MISSPELLING_SIMILARITY = 0.75
# Where both spellings occur, the correct one is at least this many times as frequent.
MIN_MISSPELLING_COUNT_RATIO = 4
# Each name is compared with every class, so this bounds the time.
MAX_SPELL_CHECKED_NAMES = 100


def normalize_name(name: str) -> str:
    """Return a key that ignores case, Unicode form, word separators and leading zeros."""
    name = unicodedata.normalize("NFKC", name).strip()
    if number := re.fullmatch(r"0*(\d+)(\.0+)?", name):
        return number[1]
    if len(name) == 1:  # In a set of letters, a and A are two classes.
        return name
    return re.sub(r"(?<=.)[\s_-]+(?=.)", " ", name.casefold())


def sort_names(names: Iterable[str]) -> list[str]:
    """Return `names` in natural order, in which 2 precedes 10."""

    def get_sort_key(name: str) -> tuple[list[tuple[str, int]], str]:
        parts = re.findall(r"(\D*)(\d*)", normalize_name(name))
        return [(text, int(digits or -1)) for text, digits in parts], name

    return sorted(names, key=get_sort_key)


def format_names(names: Iterable[str], max_count: int = 6) -> str:
    names = list(names)
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + suffix


def are_equivalent_labelings(*labelings: Collection[str]) -> bool:
    """Return whether the labelings group the images alike, whatever they call the groups."""
    group_count = len(set(zip(*labelings, strict=True)))
    return all(len(set(labels)) == group_count for labels in labelings)


def check_target_classes(
    image_counts: Mapping[str, int], source_classes: Collection[str], origin: object
) -> None:
    """Raise if the target shares no class with the source, or has a likely misspelling."""
    if image_counts and image_counts.keys().isdisjoint(source_classes):
        raise UserError(
            f"{origin} has only classes that the source lacks: {format_names(image_counts, 50)}.\n"
            f"Classes match by name, and the source's are {format_names(source_classes)}."
        )
    check_spelling(image_counts, source_classes, origin)


def check_spelling(
    image_counts: Mapping[str, int], source_classes: Collection[str], origin: object
) -> None:
    """Raise if a name resembles a source class that is absent, or much more frequent."""
    check_numbering(image_counts, source_classes, origin)
    known_names = set(source_classes)
    unknown_names = (name for name in image_counts if name not in known_names)
    for name in islice(unknown_names, MAX_SPELL_CHECKED_NAMES):
        min_count = MIN_MISSPELLING_COUNT_RATIO * image_counts[name]
        for class_name in source_classes:
            count = image_counts.get(class_name, 0)
            if not 0 < count < min_count and _are_similar(name, class_name):
                raise UserError(
                    f"{origin} has the class {name!r}, a likely misspelling of the source's "
                    f"{class_name!r}. Correct it, or give it a dissimilar name if it is a "
                    "different class."
                )


def check_numbering(names: Iterable[str], source_names: Iterable[str], origin: object) -> None:
    """Raise if one side numbers its classes from 0, and the other from 1."""
    numbers, source_numbers = (set(map(normalize_name, side)) for side in (names, source_names))
    from_zero, from_one = (set(map(str, range(start, start + len(numbers)))) for start in (0, 1))
    if numbers and (numbers, source_numbers) in ((from_zero, from_one), (from_one, from_zero)):
        raise UserError(
            f"{origin} numbers its classes {format_names(sort_names(numbers))}, and the source "
            f"{format_names(sort_names(source_numbers))}. Use the same numbers in both."
        )


def _are_similar(first: str, second: str) -> bool:
    first, second = first.casefold(), second.casefold()
    if re.findall(r"\d+", first) != re.findall(r"\d+", second):  # class_1 and class_10.
        return False
    if _mask_non_ascii(first) == _mask_non_ascii(second) and re.search("[a-z]", first):
        return True  # One of them may have been decoded with the wrong code page.
    matcher = SequenceMatcher(None, first, second)
    character_overlap = matcher.quick_ratio()  # An upper bound on ratio, and 1 for a transposition.
    return character_overlap >= MIN_MISSPELLING_SIMILARITY and (
        matcher.ratio() >= MIN_MISSPELLING_SIMILARITY
        or (character_overlap == 1 and len(first) > 2 and first[0] == second[0])
    )


def _mask_non_ascii(name: str) -> str:
    return re.sub(r"[^\x00-\x7f]+", "?", name)
