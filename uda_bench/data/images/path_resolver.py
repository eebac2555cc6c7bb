"""Resolution of the paths in a list file, which may have been written on another machine."""

import glob
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from uda_bench.data.class_names import format_names, normalize_name
from uda_bench.data.images.decoding import is_image_name
from uda_bench.utils.errors import UserError

MAX_SIBLING_DIRECTORIES = 30


class PathRule(NamedTuple):
    """How a listed path maps to a file: without its leading components, below a base directory."""

    base: str
    dropped_count: int = 0
    is_sibling: bool = False  # Whether `base` was found among the directories beside the list.


class PathResolver:
    """Resolves all paths of a list by one rule.

    A separate search for each line could find another class's file of the same name.
    `open_archive` maps an archive to the directory of its members, and any other path to itself.
    """

    def __init__(
        self, list_path: Path, image_directory: Path | None, open_archive: Callable[[Path], Path]
    ) -> None:
        self._list_path, self._open_archive = list_path, open_archive
        directory = str(image_directory or list_path.parent)
        self._bases = directory, os.path.normpath(os.path.join(directory, os.pardir))
        named_bases = () if image_directory else (list_path.with_suffix(""), f"{directory}/images")
        self._default_rules = [
            PathRule(str(base)) for base in (directory, os.curdir, self._bases[1], *named_bases)
        ]
        self._get_directory = cache(self._find_directory)
        self._get_entries = cache(_index_directory)

    def select_rules(self, examples: Sequence[str]) -> tuple[int, list[PathRule]]:
        """Return the most distinct files that `examples` resolve to, and the rule for that.

        Several rules mean that several directories beside the list fit equally well.
        """
        depth = max((len(_split_path(example)) for example in examples), default=1)
        rules = [*self._default_rules]
        rules += [PathRule(base, count) for count in range(1, depth) for base in self._bases]
        file_count, rules = self._find_best_rules(examples, rules)
        if file_count == len(set(examples)):
            return file_count, rules[:1]
        # In Kaggle's layout, train_labels.csv has the names of the images in train/.
        sibling_count, sibling_rules = self._find_best_rules(examples, self._sibling_rules)
        if sibling_count <= file_count or (file_count and sibling_count < len(set(examples))):
            return file_count, rules[:1]
        stem = self._list_path.stem.casefold()
        named_rules = [
            rule for rule in sibling_rules
            if (name := os.path.basename(rule.base).casefold()) in stem or stem in name
        ]  # fmt: skip
        return sibling_count, named_rules or sibling_rules

    def resolve_path(self, listed_path: str, rule: PathRule) -> str | None:
        """Return the image file that `listed_path` names, with or without its suffix."""
        paths = self._find_files(listed_path, rule)
        if len(paths) > 1:
            raise UserError(
                f"{listed_path} in {self._list_path} matches several files: {format_names(paths)}. "
                "List the exact file name."
            )
        return paths[0] if paths else None

    def _find_files(self, listed_path: str, rule: PathRule) -> list[str]:
        parent, separator, name = listed_path.replace("\\", "/").rpartition("/")
        if (directory := self._get_directory(parent + separator, rule)) is None:
            return []
        if is_image_name(name) and os.path.isfile(directory + name):
            return [directory + name]
        names = self._get_entries(directory).get(normalize_name(name), [])
        names = [entry for entry in names if entry.rpartition(".")[0] == name] or names
        paths = (directory + entry for entry in names if is_image_name(entry))
        return list(filter(os.path.isfile, paths))

    @cached_property
    def _sibling_rules(self) -> list[PathRule]:
        paths = sorted(glob.glob(os.path.join(glob.escape(self._bases[0]), "*", "")))
        return [
            PathRule(os.path.normpath(path), is_sibling=True)
            for path in paths[:MAX_SIBLING_DIRECTORIES]
        ]

    def _find_best_rules(
        self, examples: Sequence[str], rules: Sequence[PathRule]
    ) -> tuple[int, list[PathRule]]:
        counts = {
            rule: len(
                {path for example in examples for path in self._find_files(example, rule)[:1]}
            )
            for rule in rules
        }
        max_count = max(counts.values(), default=0)
        return max_count, [rule for rule, count in counts.items() if count == max_count]

    def _find_directory(self, listed_directory: str, rule: PathRule) -> str | None:
        """Return the directory as a prefix for file names, or None if it does not exist."""
        parts = _split_path(listed_directory)
        if listed_directory.startswith("/") and (
            directory := self._descend_directories(os.sep, parts)
        ):
            return os.path.join(directory, "")
        if len(parts) < rule.dropped_count:
            return None
        directory = self._descend_directories(rule.base, parts[rule.dropped_count :])
        return directory and os.path.join(directory, "").removeprefix(os.curdir + os.sep)

    def _descend_directories(self, base: str, parts: Sequence[str]) -> str | None:
        """Return the directory base/parts, passing through archives and variant spellings."""
        if not os.path.isdir(directory := os.path.join(base, *parts)):
            directory = base
            for part in parts:
                if not os.path.exists(os.path.join(directory, part)):
                    part = self._get_entries(directory).get(normalize_name(part), [part])[-1]
                if not os.path.exists(directory := os.path.join(directory, part)):
                    return None
                directory = str(self._open_archive(Path(directory)))
        return simplify_path(directory)


def simplify_path(path: str) -> str:
    """Like `os.path.normpath`, but correct if ".." follows a symbolic link."""
    normalized_path = os.path.normpath(path)
    if os.pardir in path and os.path.realpath(normalized_path) != os.path.realpath(path):
        return os.path.realpath(path)
    return normalized_path


def _index_directory(directory: str) -> dict[str, list[str]]:
    """Map normalized names, and images' stems, to the entries of `directory`.

    Windows ignores case, macOS ignores the Unicode form, and published lists have Real_World.
    """
    entries = defaultdict(list)
    directory = directory or os.curdir
    is_readable = os.path.isdir(directory) and os.access(directory, os.R_OK)
    for name in sorted(os.listdir(directory)) if is_readable else ():
        entries[normalize_name(name)].append(name)
        if is_image_name(name) and not name.startswith("."):
            entries[normalize_name(name.rpartition(".")[0])].append(name)
    return entries


def _split_path(path: str) -> list[str]:
    return [part for part in path.replace("\\", "/").split("/") if part not in ("", ".")]
