"""Parse lists of names from the command line and sweep files."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any

from uda_bench.utils.errors import UserError


def split_names(names: Any) -> Any:
    """Split a string, or a list of strings, at commas and spaces. Return other values as is."""
    parts = [names] if isinstance(names, str) else names
    if isinstance(parts, list | tuple) and all(isinstance(part, str) for part in parts):
        return [name for part in parts for name in part.replace(",", " ").split()]
    return names


def is_pattern(name: str) -> bool:
    return any(character in name for character in "*?[")


def expand_patterns(kind: str, names: Iterable[str], known: Collection[str]) -> list[str]:
    """Replace each glob pattern with its matches in the order of `known`, and remove duplicates.

    Other names are kept, for the caller to validate. `kind` describes a name in the error message.
    """
    expanded = []
    for name in names:
        if name in known or not is_pattern(name):
            expanded.append(name)
        elif matches := [candidate for candidate in known if fnmatchcase(candidate, name)]:
            expanded += matches
        else:
            closest = get_close_matches(name.lower(), known, cutoff=0.4)
            hint = f" The closest names are {', '.join(closest)}." if closest else ""
            raise UserError(f"The pattern {name!r} matches no {kind}.{hint}")
    return list(dict.fromkeys(expanded))
