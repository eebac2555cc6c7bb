"""Tables and reports. They read records only, and so never import torch."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from uda_bench.report.dataframe import to_dataframe
from uda_bench.report.formats import get_formatter
from uda_bench.report.layout import render_regrets, render_section
from uda_bench.report.model import Section
from uda_bench.report.query import TableQuery
from uda_bench.report.sections import build_sections
from uda_bench.runs.record import Record
from uda_bench.runs.storage import load_records
from uda_bench.runs.versions import (
    describe_superseded_runs,
    select_latest_versions,
    select_table_versions,
)
from uda_bench.selection.regret import Regret, compute_regrets
from uda_bench.utils import console
from uda_bench.utils.constants import DEFAULT_RESULTS
from uda_bench.utils.errors import UserError
from uda_bench.utils.files import StrPath
from uda_bench.utils.memory import disable_garbage_collection
from uda_bench.utils.names import expand_patterns, is_pattern, split_names

if TYPE_CHECKING:
    from pandas import DataFrame


class TableOptions(TypedDict, total=False):
    """The keywords of `table` and `write_report`, which mirror the command line's options."""

    select: str | None
    published: bool
    against: str | None
    rank_by: str | None
    sort: str
    all_versions: bool
    methods: str | Sequence[str] | None
    pairs: str | Sequence[str] | None
    protocols: str | Sequence[str] | None
    augmentations: str | Sequence[str] | None


@disable_garbage_collection()
def load_results(
    results: StrPath = DEFAULT_RESULTS, *, trials: bool = False, all_versions: bool = False
) -> "DataFrame":
    """Return a row for each run of the latest version of its method, or of `all_versions`."""
    records = load_records(Path(results).expanduser())
    if not all_versions:
        records = _select_latest_with_warning(records)
    return to_dataframe([record for record in records if trials or not record.is_trial])


@disable_garbage_collection()
def table(
    results: StrPath = DEFAULT_RESULTS,
    *,
    format: str = "text",
    rules: bool = False,
    **options: Unpack[TableOptions],
) -> str:
    """Return the comparison table of `results`, or with `rules` each selection rule's regret."""
    format_tables, (records, query) = get_formatter(format), _load_query(results, options)
    if (rules or format in ("csv", "json")) and not query.all_versions:  # These have no notes.
        records = _select_latest_with_warning(records)
    if not rules:
        return format_tables([*map(render_section, _build_nonempty_sections(records, query))])
    if not (regrets := _compute_matching_regrets(records, query)):
        raise UserError("Regret needs finished runs with target labels, and there are none.")
    return format_tables(render_regrets(regrets))


def write_report(
    output: StrPath,
    results: StrPath = DEFAULT_RESULTS,
    *,
    figures: StrPath | None = None,
    figure_format: str = "pdf",
    **options: Unpack[TableOptions],
) -> None:
    """Write one self-contained HTML page, and each of its figures into the directory `figures`."""
    from uda_bench.report.page import write_page

    records, query = _load_query(results, options)
    figure_directory = Path(figures).expanduser() if figures else None
    sections = _build_nonempty_sections(records, query)
    regrets = _compute_matching_regrets(records, query)
    write_page(Path(output).expanduser(), sections, regrets, figure_directory, figure_format)


def _load_query(results: StrPath, options: TableOptions) -> tuple[list[Record], TableQuery]:
    fields: dict[str, Any] = dict(options)
    for name in ("methods", "pairs", "protocols", "augmentations"):
        fields[name] = split_names(fields.get(name) or [])
    if not (records := load_records(Path(results).expanduser())):
        raise UserError(f"There are no runs in {results}. Create one with `uda-bench run`.")
    if any(map(is_pattern, fields["pairs"])):
        pairs = _list_recorded_pairs(records)
        fields["pairs"] = expand_patterns("pair among the runs", fields["pairs"], pairs)
    (query := TableQuery(**fields)).validate(records)
    return records, query


def _list_recorded_pairs(records: list[Record]) -> list[str]:
    """Return the built-in pairs in the registry's order, and then the others in request order."""
    from uda_bench.data.catalog import list_builtin_pairs  # Slow to import.

    recorded = [record.pair for record in sorted(records, key=lambda record: record.requested)]
    builtin = filter(set(recorded).__contains__, list_builtin_pairs())
    return list(dict.fromkeys([*builtin, *recorded]))


def _select_latest_with_warning(records: list[Record]) -> list[Record]:
    latest = select_latest_versions(records)
    if message := describe_superseded_runs(records, latest):
        console.log_warning(message)
    return latest


def _build_nonempty_sections(records: list[Record], query: TableQuery) -> list[Section]:
    if not (sections := build_sections(records, query)):
        latest = select_table_versions(records, query.all_versions)
        hint = None if query.all_versions else describe_superseded_runs(records, latest)
        raise UserError(f"No run meets all of these filters. {hint or ''}".strip())
    return sections


def _compute_matching_regrets(records: list[Record], query: TableQuery) -> list[Regret]:
    runs = filter(query.matches_record, select_table_versions(records, query.all_versions))
    selected = [run for run in runs if not query.methods or run.method in query.methods]
    return list(compute_regrets(selected))
