"""Finding the stored run that makes training a planned one unnecessary."""

import shutil
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from uda_bench.config.resolution import complete_options
from uda_bench.config.rules import ENSV
from uda_bench.runs.grouping import group_by
from uda_bench.runs.identity import compute_identity
from uda_bench.runs.migrations import migrate_plugin_versions
from uda_bench.runs.record import RECORD_FILE, REQUESTED_FILE, Record
from uda_bench.runs.storage import load_finished_record, try_load_record
from uda_bench.runs.versions import select_latest_versions
from uda_bench.utils.files import lock_directory, write_atomically


class RunIndex:
    """The stored runs of the methods of some `planned` records, by identity.

    A directory's name is not enough to find a run, since a new setting or format changes it.
    """

    def __init__(self, results: Path, planned: Sequence[Record]) -> None:
        methods = {record.method for record in planned}
        self._default_options = {method: complete_options(method, {}) for method in methods}
        directories = sorted(path for name in methods for path in results.glob(f"*/{name}/*/"))
        records = filter(None, map(try_load_record, directories))
        self._records = [record for record in records if record.method in methods]
        migrate_plugin_versions([(run.versions, run.code) for run in (*self._records, *planned)])
        # Finished runs first, so that they are preferred.
        self._records.sort(key=lambda record: record.status != "finished")
        self._by_identity = group_by(self._records, self._get_identity)

    def find_directory(self, planned: Record) -> Path:
        """Return the directory that has this run already, or else its planned one."""
        stored = self._by_identity.get(self._get_identity(planned), [planned])
        return Path(stored[0].run_dir)

    def reuse_run(self, planned: Record) -> Record | None:
        """Return the finished run that equals `planned`, if there is one."""
        directory = Path(planned.run_dir)
        if planned.tuning and not (directory / RECORD_FILE).exists():
            self._copy_equivalent_run(planned)
        if record := load_finished_record(directory):
            record.versions = planned.versions  # Which differ only by migrate_plugin_versions.
        return record

    def mark_requested(self, reused: Sequence[Record]) -> None:
        """Make the versions of `reused` the latest again, as they are after an edit is undone."""
        superseded = {record.run_dir for record in self._records}
        superseded -= {record.run_dir for record in select_latest_versions(self._records)}
        for record in reused:
            if record.run_dir in superseded:
                record.requested = datetime.now(UTC)
                with lock_directory(directory := Path(record.run_dir)):
                    timestamp = record.requested.isoformat().encode()
                    write_atomically(directory / REQUESTED_FILE, timestamp)

    def _get_identity(self, record: Record) -> str:
        return compute_identity(record, self._default_options[record.method])

    def _copy_equivalent_run(self, rerun: Record) -> None:
        """Copy a finished run that differs from `rerun` only in the search that it belongs to."""
        search_fields = {name: getattr(rerun, name) for name in ("trial", "tuning", "variant")}
        for record in self._records:
            if (record.pair, record.seed, record.options) != (
                rerun.pair,
                rerun.seed,
                rerun.options,
            ):
                continue
            copy = record.model_copy(update=search_fields | {"overrides": rerun.overrides})
            if (
                self._get_identity(copy) == self._get_identity(rerun)
                and load_finished_record(Path(record.run_dir))
                and record.checkpoints[-1].has_score(ENSV)  # Release 0.1 had fewer validators.
            ):
                with lock_directory(directory := Path(rerun.run_dir)):
                    if not (directory / RECORD_FILE).exists():
                        ignore = shutil.ignore_patterns(".*", RECORD_FILE, REQUESTED_FILE)
                        shutil.copytree(
                            record.run_dir, directory, ignore=ignore, dirs_exist_ok=True
                        )
                        copy.run_dir, copy.requested = rerun.run_dir, rerun.requested
                        copy.save()
                return
