"""Write CSV in which no text field is interpreted as a spreadsheet formula."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path

from uda_bench.utils.files import write_atomically

# A spreadsheet would run text that starts with one of these as a formula.
_FORMULA = re.compile(r"\s*[=+\-@]")


def format_csv(rows: Iterable[Iterable[object]]) -> str:
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(map(_escape_formula, row) for row in rows)
    return output.getvalue()


def encode_csv(rows: Iterable[Iterable[object]]) -> bytes:
    """Return UTF-8, in which a file name that is not valid UTF-8 keeps its original bytes."""
    return format_csv(rows).encode(errors="surrogateescape")


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    write_atomically(path, encode_csv(rows))


def unescape_formula(field: str) -> str:
    return field[1:] if field.startswith("'") and _FORMULA.match(field, 1) else field


def _escape_formula(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
