"""Selection of the column, or the one-hot columns, with a list file's labels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from uda_bench.data.class_names import are_equivalent_labelings, format_names, normalize_name
from uda_bench.data.images.list_rows import Row, create_line_error
from uda_bench.data.images.manifest import get_parent_name
from uda_bench.utils.errors import UserError

ROW_NUMBER_HEADERS = "", "index", "#", "unnamed: 0"

_LABEL_HEADERS = "label", "labels", "class", "class name", "category", "target", "class id"
_MISSING_VALUES = {"", "-1", "NA", "N/A", "#N/A", "NaN", "nan", "NULL", "Unlabeled"}
_BINARY_VALUES = {"0": 0, "0.0": 0, "false": 0, "": 0, "1": 1, "1.0": 1, "true": 1}
_MISSING_LABEL = "the label is missing. Label every image, or none"


@dataclass(frozen=True)
class ListTable:
    """The data rows of the list file at `path`, and the image file of each."""

    path: Path
    header: Row | None
    rows: list[Row]
    path_column: int
    image_paths: list[str]

    def get_column(self, column: int) -> list[str]:
        return [row[column] for row in self.rows]


def read_labels(table: ListTable, require_header: bool = False) -> list[str] | None:
    """Return each row's label, or None if there are none. Raise if the column is ambiguous.

    With `require_header`, only one-hot columns and a column with a label's header count.
    """
    width = max(len(row.fields) for row in table.rows)
    columns = {index: table.get_column(index) for index in range(width)}
    columns = {index: values for index, values in columns.items() if any(values)}
    del columns[table.path_column]
    if header := table.header:
        for row in table.rows if width > len(header.fields) else ():
            if any(row.fields[len(header.fields) :]):
                cause = "it has more fields than the header"
                raise create_line_error(table.path, row.line_number, cause)
        if labels := _read_one_hot_labels(table, header, columns):
            return labels
        candidates = _find_named_columns(table, header)
        if not candidates and not require_header:
            candidates = [index for index in columns if not _is_index_header(header[index])]
    else:
        candidates = [] if require_header else list(columns)
    if len(candidates) > 1:
        raise _create_ambiguity_error(table, candidates)
    labels = columns.get(candidates[0], []) if candidates else []
    if set(labels) <= _MISSING_VALUES:
        return None
    if "" in labels:
        raise create_line_error(
            table.path, table.rows[labels.index("")].line_number, _MISSING_LABEL
        )
    return labels


def find_missing_label_errors(table: ListTable, labels: list[str]) -> dict[str, str]:
    """Return an error message for each label such as NA, unless it is evidently a class."""
    names, errors = set(labels), {}
    for label in sorted(names & _MISSING_VALUES):
        other_names = names - {label}
        is_code = label == "NA" and all(re.fullmatch("[A-Z]{2,3}", name) for name in other_names)
        is_signed = label == "-1" and (other_names == {"1"} or "-2" in other_names)
        index = labels.index(label)
        is_directory = label != "Unlabeled" and get_parent_name(table.image_paths[index]) == label
        if not (is_code or is_signed or is_directory):
            cause = f"{_MISSING_LABEL}. If {label} is a class, rename it"
            errors[label] = str(create_line_error(table.path, table.rows[index].line_number, cause))
    return errors


def _is_index_header(name: str) -> bool:
    return normalize_name(name) in ("id", *ROW_NUMBER_HEADERS)


def _read_one_hot_labels(
    table: ListTable, header: Row, columns: dict[int, list[str]]
) -> list[str] | None:
    """Return the header of each row's 1, or None unless the columns are a one-hot encoding."""
    class_columns = []
    for index, values in columns.items():
        if header[index] and all(value.lower() in _BINARY_VALUES for value in set(values)):
            class_columns.append(index)
        elif not _is_index_header(header[index]):
            return None
    if len(class_columns) < 2:
        return None
    labels = []
    for row in table.rows:
        names = [header[index] for index in class_columns if _BINARY_VALUES[row[index].lower()]]
        if len(names) == 1:
            labels.append(names[0])
        elif _find_named_columns(table, header):  # A binary label beside a flag.
            return None
        else:
            class_names = format_names(header[index] for index in class_columns)
            cause = (
                f"{len(names)} of the columns {class_names} are 1. One-hot labels need exactly "
                "one. Otherwise, name the label column `label`"
            )
            raise create_line_error(table.path, row.line_number, cause)
    return labels


def _find_named_columns(table: ListTable, header: Row) -> list[int]:
    """Return the columns with a label's header: one, unless they group the rows differently."""
    names = list(map(normalize_name, header.fields))
    indices = [
        index for label_header in _LABEL_HEADERS for index, name in enumerate(names)
        if name == label_header and index != table.path_column
    ]  # fmt: skip
    if "label" in names:
        indices = [index for index in indices if names[index] == "label"]
    if len(indices) < 2:
        return indices
    return indices[:1] if are_equivalent_labelings(*map(table.get_column, indices)) else indices


def _create_ambiguity_error(table: ListTable, candidates: Sequence[int]) -> UserError:
    row = table.header or next(row for row in table.rows if row[candidates[1]])
    names = format_names((row[index] for index in candidates), 20)
    cause = (
        f"several columns could hold the label ({names}). "
        "Name the right one `label` in a header, or remove the others"
    )
    return create_line_error(table.path, row.line_number, cause)
