"""Selecting, for each row of a table, the runs of its latest versions."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from uda_bench.runs.record import Record


def select_latest_versions(records: Sequence[Record]) -> list[Record]:
    """Return the records whose every component has the version that their row last finished with.

    A failed or unfinished run therefore never displaces a finished one.
    """
    latest: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for record in sorted(records, key=lambda run: (run.status == "finished", run.requested)):
        latest[record.label, record.protocol] |= record.versions
    return [
        record
        for record in records
        if record.versions.items() <= latest[record.label, record.protocol].items()
    ]


def select_table_versions(records: Sequence[Record], all_versions: bool) -> list[Record]:
    """Return the latest versions, and with `all_versions` the others in rows of their own."""
    latest = select_latest_versions(records)
    if not all_versions:
        return latest
    latest_versions = {(run.label, run.protocol): run.method_version for run in latest}
    return [
        run
        if run.method_version == latest_versions.get((run.label, run.protocol))
        else run.model_copy(update={"variant": run.variant | {"version": run.method_version}})
        for run in records
    ]


def describe_superseded_runs(records: Sequence[Record], latest: Sequence[Record]) -> str | None:
    """Return a message that counts, by row, the `records` that are not among `latest`."""
    counts = Counter(run.label for run in records) - Counter(run.label for run in latest)
    if not counts:
        return None
    rows = ", ".join(f"{count:,} of {label}" for label, count in counts.items())
    return (
        f"Runs of other versions of the code are left out: {rows}. "
        "--all-versions, or all_versions=True, shows them."
    )
