"""Parsing of a list file into rows of text fields."""

import csv
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import charset_normalizer

from uda_bench.data.images.decoding import is_image_name
from uda_bench.utils.errors import UserError
from uda_bench.utils.spreadsheet import unescape_formula

MAX_LIST_BYTES = 1 << 30
SAMPLE_ROW_COUNT = 60  # The layout of a list is inferred from this many rows.
# In these two formats, fields are separated by spaces and a path may contain spaces.
PATH_FIRST, NUMBER_FIRST = "path label", "number path"
JSON_LINES = "JSON Lines"
DELIMITERS = "\t", ",", ";", "|"

# In order of preference. The library's own ranking takes some valid UTF-8 for cp1252.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "utf_16_le", "utf_16_be"]
# What UTF-8, or a code page of another script, looks like when it is decoded as cp1252.
_MOJIBAKE = re.compile(r"[ÂÃ][^\x00-\x7f]|[^\x00-\x7f]{4}")
_JSON_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)


@dataclass(slots=True)
class Row:
    line_number: int
    fields: list[str]

    def __getitem__(self, column: int) -> str:
        return self.fields[column] if column < len(self.fields) else ""


def create_line_error(path: Path, line_number: int, cause: str) -> UserError:
    return UserError(f"{path}, line {line_number}: {cause}.")


def read_lines(path: Path) -> list[str]:
    """Return the lines of a text file, with comment lines emptied."""
    if path.stat().st_size > MAX_LIST_BYTES:
        raise UserError(f"{path} is larger than {MAX_LIST_BYTES:,} bytes, the limit for a list.")
    text = _decode_text(path).replace("\ufeff", "")
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return ["" if line.startswith("# ") else line for line in lines]


def _decode_text(path: Path) -> str:
    matches = charset_normalizer.from_bytes(
        path.read_bytes(), cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    candidates = [candidate for match in matches for candidate in (match, *match.submatch)]
    advice = 'Save the list as UTF-8 (in a spreadsheet, as "CSV UTF-8")'
    for match in sorted(candidates, key=lambda match: _ENCODINGS.index(match.encoding)):
        text = str(match)
        # The wrong code unit size gives NULs, and the wrong byte order loses all punctuation.
        if "\0" in text or (match.encoding in _ENCODINGS[-2:] and not re.search(r"[.\r\n]", text)):
            continue
        if match.encoding == "cp1252" and (mojibake := _MOJIBAKE.search(text)):
            line_number = text.count("\n", 0, mojibake.start()) + 1
            cause = f"the encoding is unknown or mixed. {advice}"
            raise create_line_error(path, line_number, cause)
        return text
    raise UserError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. {advice}.")


def parse_rows(path: Path, lines: list[str], list_format: str, strict: bool) -> Iterator[Row]:
    """Yield the nonempty rows. `list_format` is a delimiter, or one of the named formats."""
    if list_format == JSON_LINES:
        return _parse_json_lines(path, lines)
    if list_format in DELIMITERS:
        return _parse_csv(path, lines, list_format, strict)
    split_line = _split_after_path if list_format == PATH_FIRST else _split_after_number
    rows = (Row(number, split_line(line.strip())) for number, line in enumerate(lines, 1))
    return (row for row in rows if any(row.fields))


def _parse_csv(path: Path, lines: list[str], delimiter: str, strict: bool) -> Iterator[Row]:
    reader = csv.reader(
        (line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    line_number = 1  # Of the row's first line, since a quoted field may span several.
    try:
        for fields in reader:
            if any(fields := [unescape_formula(field.strip()) for field in fields]):
                yield Row(line_number, fields)
            line_number = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise create_line_error(path, line_number, f"a quote is misplaced ({error})") from None


def _parse_json_lines(path: Path, lines: list[str]) -> Iterator[Row]:
    """Yield a header with the keys of the first objects, then each object's values for them."""
    entries = (
        (line_number, _parse_json_object(path, line_number, line))
        for line_number, line in enumerate(lines, 1)
        if line.strip()
    )
    if not (first_entries := list(islice(entries, SAMPLE_ROW_COUNT))):
        return
    keys = list(dict.fromkeys(key for _, entry in first_entries for key in entry))
    yield Row(first_entries[0][0], keys)
    for line_number, entry in chain(first_entries, entries):
        yield Row(line_number, [entry.get(key, "") for key in keys])


def _parse_json_object(path: Path, line_number: int, line: str) -> dict[str, str]:
    """Return the object's strings, numbers and booleans as text, and omit its other values."""
    try:
        entry = _JSON_DECODER.decode(line)
    except ValueError, RecursionError:
        entry = None
    if not isinstance(entry, dict):
        raise create_line_error(path, line_number, "this is not a JSON object")
    return {
        key: str(value).strip() for key, value in entry.items() if isinstance(value, str | bool)
    }


def _split_after_number(line: str) -> list[str]:
    match = re.fullmatch(r"(\d+)\s+(.*)", line)
    return list(match.groups()) if match else [line]


def _split_after_path(line: str) -> list[str]:
    """Split after the last word that is an image file name, or else after the first word."""
    words = re.split(r"(\s+)", line)
    ends = [index for index, word in enumerate(words, 1) if is_image_name(word.rstrip("\"'"))]
    end = ends[-1] if ends else 1
    path, label = ("".join(part).strip().strip("\"'") for part in (words[:end], words[end:]))
    # Several numbers are columns, not a name with spaces.
    return [path, *label.split()] if re.fullmatch(r"[-\d.\s]+", label) else [path, label]
