"""Loading records from run directories and from JSON Lines files."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from uda_bench.runs.migrations import migrate_plugin_versions
from uda_bench.runs.record import RECORD_FILE, Record
from uda_bench.utils import console
from uda_bench.utils.errors import UserError
from uda_bench.utils.files import write_atomically

CHOSEN_WEIGHTS_FILE = "chosen.safetensors"
JSON_LINES_SUFFIX = ".jsonl"


def try_load_record(directory: Path) -> Record | None:
    """Return the record in `directory`, or None if it is missing or damaged."""
    try:
        return Record.from_directory(directory)
    except UserError:
        return None


def load_finished_record(directory: Path) -> Record | None:
    """Return the record in `directory` if its run has finished and still has its weights."""
    record = try_load_record(directory)
    has_weights = (directory / CHOSEN_WEIGHTS_FILE).exists()
    return record if record and record.status == "finished" and has_weights else None


def load_records(results: Path) -> list[Record]:
    """Load a JSON Lines file, or every record under a directory. Other files are reported."""
    if results.is_dir():
        records = list(_iterate_directory(results))
    elif results.suffix == JSON_LINES_SUFFIX and results.exists():
        records = list(_iterate_json_lines(results))
    else:
        raise UserError(
            f"There is no results directory or {JSON_LINES_SUFFIX} file {results}. "
            "Create one with `uda-bench run`, or name another with --results."
        )
    migrate_plugin_versions([(record.versions, record.code) for record in records])
    return records


def save_json_lines(path: Path, records: Iterable[Record]) -> None:
    write_atomically(path, "".join(f"{record.model_dump_json()}\n" for record in records).encode())


def _iterate_directory(results: Path) -> Iterator[Record]:
    for directory, subdirectories, file_names in os.walk(results):
        # A run's own subdirectories hold no records, but a results directory may be nested in it.
        skipped = ("predictions", "source") if RECORD_FILE in file_names else ()
        subdirectories[:] = sorted(
            name for name in subdirectories if not name.startswith(".") and name not in skipped
        )
        if RECORD_FILE in file_names:
            try:
                yield Record.from_directory(Path(directory))
            except UserError as error:
                console.log_warning(f"{error}. Skipping it.")
            continue
        for path in (Path(directory, name) for name in sorted(file_names) if name[0] != "."):
            if path.suffix == JSON_LINES_SUFFIX:
                yield from _iterate_json_lines(path)
            else:
                console.log_warning(f"{path} belongs to no run record. Skipping it.")


def _iterate_json_lines(path: Path) -> Iterator[Record]:
    errors = []
    with path.open("rb") as file:
        for line_number, line in enumerate(file, 1):
            try:
                if line.strip():
                    yield Record.from_json(line, f"{path}, line {line_number}")
            except UserError as error:
                errors.append(error)
    if errors:
        console.log_warning(f"{errors[0]}. Skipping {len(errors):,} such line(s).")
