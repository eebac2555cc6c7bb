"""Reading text, CSV and JSON Lines files that list images and their labels."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from uda_bench.data.class_names import format_names, normalize_name
from uda_bench.data.images import list_rows
from uda_bench.data.images.decoding import is_image_name
from uda_bench.data.images.directories import MAX_IMAGE_COUNT
from uda_bench.data.images.label_columns import (
    ROW_NUMBER_HEADERS,
    ListTable,
    find_missing_label_errors,
    read_labels,
)
from uda_bench.data.images.list_rows import SAMPLE_ROW_COUNT, Row, create_line_error
from uda_bench.data.images.manifest import ImageManifest
from uda_bench.data.images.path_resolver import PathResolver, PathRule
from uda_bench.utils import console
from uda_bench.utils.errors import UserError

MAX_ID_COLUMNS = 8  # Only the first columns are searched for IDs.
MAX_REPORTED_LINES = 100

_ID_HEADER = re.compile(r"id$|file|image|path", re.IGNORECASE)


class _Layout(NamedTuple):
    """A way to parse a list, and how well it fits the sample rows."""

    score: tuple[int, ...]
    list_format: str
    path_column: int
    rules: list[PathRule]
    has_ids: bool  # Whether the path column omits the suffixes.


def read_list_file(
    path: Path,
    images: Path | None = None,
    open_archive: Callable[[Path], Path] = lambda path: path,
    require_label_header: bool = False,
) -> ImageManifest:
    """Read a list whose paths start from the directory `images`, or else from near the list."""
    resolver = PathResolver(path, images, open_archive)
    table = _read_table(path, resolver)
    try:
        labels = read_labels(table, require_label_header)
    except UserError as error:
        return ImageManifest(path, list(dict.fromkeys(table.image_paths)), label_error=str(error))
    if labels is None:
        return ImageManifest(path, list(dict.fromkeys(table.image_paths)))
    entries = _merge_repeated_rows(table, labels)
    errors = find_missing_label_errors(table, labels)
    return ImageManifest(path, list(entries), list(entries.values()), missing_label_errors=errors)


def _read_table(path: Path, resolver: PathResolver) -> ListTable:
    lines = list_rows.read_lines(path)
    _, list_format, column, (rule, *_), has_ids = _detect_layout(path, lines, resolver)
    rows = list(list_rows.parse_rows(path, lines, list_format, strict=True))
    start = next(
        index for index, row in enumerate(rows)
        if is_image_name(row[column]) or (has_ids and resolver.resolve_path(row[column], rule))
    )  # fmt: skip
    sample = rows[start : start + SAMPLE_ROW_COUNT]
    while start and _is_data_row(rows[start - 1], sample, column, has_ids):
        start -= 1
    previous_row, rows = rows[start - 1] if start else None, rows[start:]
    if len(rows) > MAX_IMAGE_COUNT:
        raise UserError(f"{path} has more than the limit of {MAX_IMAGE_COUNT:,} lines.")
    image_paths = _resolve_rows(path, rows, column, resolver, rule, has_ids)
    if rule.dropped_count:
        console.log_warning(
            f"{path} has paths from elsewhere. Reading {rows[0][column]} as {image_paths[0]}."
        )
    elif rule.is_sibling:
        console.log_info(f"Reading the images of {path} from {rule.base}")
    can_have_header = list_format in (*list_rows.DELIMITERS, list_rows.JSON_LINES)
    header = previous_row if can_have_header and _is_header(previous_row, column) else None
    return ListTable(path, header, rows, column, image_paths)


def _detect_layout(path: Path, lines: list[str], resolver: PathResolver) -> _Layout:
    """Return the format and path column under which the first rows name the most images."""
    formats = [*list_rows.DELIMITERS, list_rows.PATH_FIRST, list_rows.NUMBER_FIRST]
    if path.suffix.lower() in (".jsonl", ".ndjson"):
        formats = [list_rows.JSON_LINES]
    samples = {
        name: list(islice(list_rows.parse_rows(path, lines, name, strict=False), SAMPLE_ROW_COUNT))
        for name in formats
    }
    layouts = list(_score_layouts(samples, resolver, has_ids=False))
    if not any(layout.score[0] for layout in layouts):
        id_layouts = _score_layouts(samples, resolver, has_ids=True)
        layouts += [layout for layout in id_layouts if layout.score[0]]
    if not layouts:
        raise UserError(
            f"No line of {path} names an image file, such as cats/1.jpg, or the ID of an image "
            "beside the list or in a directory beside it."
        )
    best = max(layouts, key=lambda layout: layout.score)
    tied_layouts = [layout for layout in layouts if layout[:2] == best[:2]]
    if best.has_ids and len(tied_layouts) > 1:
        columns = format_names(str(layout.path_column + 1) for layout in tied_layouts)
        raise UserError(
            f"The columns {columns} of {path} could each hold the images' IDs. "
            "Name the right one `id` in a header, or add the files' suffixes."
        )
    if len(best.rules) > 1:
        raise UserError(
            f"The images of {path} could be in any of "
            f"{format_names(rule.base for rule in best.rules)}. Move the list into the right one."
        )
    return best


def _score_layouts(
    samples: dict[str, list[Row]], resolver: PathResolver, has_ids: bool
) -> Iterator[_Layout]:
    for list_format, rows in samples.items():
        if not rows:
            continue
        first_row = next((row for row in rows if sum(map(bool, row.fields)) > 1), rows[0])
        for column in _find_id_columns(first_row) if has_ids else _find_path_column(rows):
            named_rows = [row for row in rows if has_ids or any(map(is_image_name, row.fields))]
            file_count, rules = resolver.select_rules([row[column] for row in named_rows])
            # A row that is not split at all is no evidence for this format.
            split_count = sum(sum(map(bool, row.fields)) > 1 for row in named_rows)
            has_id_header = has_ids and bool(_ID_HEADER.search(first_row[column]))
            score = file_count, split_count, has_id_header
            yield _Layout(score, list_format, column, rules, has_ids)


def _find_id_columns(first_row: Row) -> list[int]:
    """Return the columns that may have IDs, except row numbers, which resemble numeric IDs."""
    names = first_row.fields[:MAX_ID_COLUMNS]
    return [index for index, name in enumerate(names) if name.lower() not in ROW_NUMBER_HEADERS]


def _find_path_column(rows: list[Row]) -> list[int]:
    """Return the column of the first image file name, as a list that is empty if there is none."""
    fields = (entry for row in rows for entry in enumerate(row.fields))
    return [index for index, field in fields if is_image_name(field)][:1]


def _is_data_row(row: Row, data_rows: Sequence[Row], path_column: int, has_ids: bool) -> bool:
    """Return whether `row`, which names no image, is a faulty entry and not a title or header."""
    if list(map(bool, row.fields)) != list(map(bool, data_rows[0].fields)):
        return False
    if not has_ids:
        return bool(re.search(r"\w\.[A-Za-z]{2,4}$", row[path_column]))
    return bool(re.search(r"\d", row[path_column])) or (
        not _ID_HEADER.search(row[path_column])
        and any(set(filter(None, row.fields)) & set(data_row.fields) for data_row in data_rows)
    )


def _is_header(row: Row | None, path_column: int) -> bool:
    """A title has one field. A header has several, of which an index column's may be empty."""
    return bool(row and row[path_column] and sum(map(bool, row.fields)) + (not row[0]) > 1)


def _resolve_rows(
    path: Path, rows: list[Row], column: int, resolver: PathResolver, rule: PathRule, has_ids: bool
) -> list[str]:
    """Return each row's image file, or raise an error that names the rows without one."""
    image_paths, missing_rows = [], []
    for row in rows:
        listed_path = row[column]
        if image_path := resolver.resolve_path(listed_path, rule):
            image_paths.append(image_path)
        elif has_ids or is_image_name(listed_path):
            missing_rows.append(row)
        else:
            cause = f"{listed_path or row.fields!r} is not an image file's name"
            raise create_line_error(path, row.line_number, cause)
    if not image_paths:
        cause = (
            f"there is no file {rows[0][column]}, nor any other of the list. "
            "Put the list in the directory that its paths start from, or use absolute paths"
        )
        raise create_line_error(path, rows[0].line_number, cause)
    if missing_rows:
        messages = [
            f"{path}, line {row.line_number}: there is no file {row[column]}."
            for row in missing_rows[:MAX_REPORTED_LINES]
        ]
        if len(missing_rows) > MAX_REPORTED_LINES:
            messages.append(f"In all, {len(missing_rows):,} files are missing.")
        raise UserError("\n".join(messages))
    return image_paths


def _merge_repeated_rows(table: ListTable, labels: list[str]) -> dict[str, str]:
    """Map each image to its label, and raise if two rows disagree."""
    entries: dict[str, str] = {}
    for row, image_path, label in zip(table.rows, table.image_paths, labels, strict=True):
        first_label = entries.setdefault(image_path, label)
        if first_label != label and normalize_name(first_label) != normalize_name(label):
            first_row = table.rows[table.image_paths.index(image_path)]
            cause = f"line {first_row.line_number} gives {row[table.path_column]} another label"
            raise create_line_error(table.path, row.line_number, cause)
    return entries
