"""Pooling records into cells, and keeping apart those that must not be ranked together."""

import statistics
from collections.abc import Iterator, Sequence

from uda_bench.config.rules import ORACLE
from uda_bench.config.run_config import Tuning, format_assignments
from uda_bench.report.comparison import add_gains, add_ranks, mark_best_cells
from uda_bench.report.model import BASELINE_METHOD, UPPER_BOUND_METHOD, Cell, Row, Section
from uda_bench.report.published import add_published_rows
from uda_bench.report.query import TableQuery
from uda_bench.report.statistics import compute_sample_deviation
from uda_bench.runs.grouping import get_conditions, group_by, group_trials
from uda_bench.runs.record import EvaluationResult, Record, select_checkpoint
from uda_bench.runs.versions import describe_superseded_runs, select_table_versions
from uda_bench.selection.ranking import resolve_ranking_rule, select_best_run


def build_sections(records: Sequence[Record], query: TableQuery | None = None) -> list[Section]:
    query = query or TableQuery()
    records = sorted(records, key=lambda record: record.requested)
    current = select_table_versions(records, query.all_versions)
    kept = [record for record in current if query.matches_record(record)]
    shown = [record for record in kept if not record.is_trial]
    if query.select or query.rank_by or not shown:
        shown += _select_best_trials(kept, query)
    sections = []
    for title, similar_runs in group_by(
        shown, lambda record: format_section_title(record, query.select)
    ).items():
        for runs, difference in _split_by_conditions(similar_runs):
            if (section := _build_section(title + difference, runs, query)).rows:
                sections.append(section)
    if sections and not query.all_versions:
        sections[-1].notes += filter(None, [describe_superseded_runs(records, current)])
    return sections


def _select_best_trials(records: list[Record], query: TableQuery) -> Iterator[Record]:
    """Yield each search's best trial by the query's rule. It needs no rerun, but has one seed."""
    rule = resolve_ranking_rule(query.rank_by, query.select)
    for trials in group_trials(records):
        run = (select_best_run(trials, rule, query.select) or trials)[0]
        # Tuning without a trial's number marks it apart from both trials and reruns.
        yield run.model_copy(
            update={"trial": None, "tuning": Tuning(trials=len(trials), rule=rule)}
        )


def _format_tuning_budget(record: Record) -> str:
    if not record.tuning:
        return ""
    budget = f"best of {record.tuning.trials} trials by {_format_rule(record.tuning.rule)}"
    return budget if record.trial is not None else f"{budget}, scored on the search's own run"


def _format_rule(rule: str) -> str:
    return f"{rule} (uses target labels)" if rule == ORACLE else rule


def format_section_title(record: Record, rule: str | None = None) -> str:
    """Describe what the rows of a section share, apart from each pair's conditions."""
    excluded = {"augment", "select"} if rule else {"augment"}
    overrides = {key: record.overrides[key] for key in record.overrides.keys() - excluded}
    training_version = record.versions.get("training", "")
    parts = [
        f"{record.protocol} v{record.protocol_version}",
        f"{record.settings.augment} augmentation",
        record.precision,
        format_assignments(overrides),
        _format_tuning_budget(record),
        f"edited training code {training_version}" * ("+" in training_version),
    ]
    return ", ".join(filter(None, parts))


def _split_by_conditions(records: list[Record]) -> Iterator[tuple[list[Record], str]]:
    """Yield the runs and a title suffix for each set of conditions on a pair."""
    reference_runs: list[Record] = []
    other_sections: list[tuple[list[Record], str]] = []
    for pair, pair_runs in group_by(records, lambda record: record.pair).items():
        groups = group_by(pair_runs, get_conditions)
        # Runs of unedited code are the reference, whichever came first.
        ordered = sorted(groups, key=lambda key: sum("+" in version for _, version in key.versions))
        reference, *differing = (groups[key] for key in ordered)
        reference_runs += reference
        other_sections += [
            (runs, f", with {_describe_difference(runs[0], reference[0])} for {pair}")
            for runs in differing
        ]
    yield reference_runs, ""
    yield from other_sections


def _describe_difference(record: Record, reference: Record) -> str:
    conditions, reference_conditions = get_conditions(record), get_conditions(reference)
    if conditions.data != reference_conditions.data:
        data = f"{record.source.fingerprint[:6]}, {record.target.fingerprint[:6]}"
        return f"another copy of the data ({data})"
    if conditions.settings == reference_conditions.settings:
        versions = sorted(conditions.versions - reference_conditions.versions)
        return ", ".join(f"{component} version {version}" for component, version in versions)
    settings, reference_settings = (
        run.settings.model_dump(exclude={"select"}) for run in (record, reference)
    )
    return ", ".join(
        f"{name}={value} in place of {reference_settings[name]}"
        for name, value in settings.items()
        if value != reference_settings[name]
    )


def _build_section(title: str, records: list[Record], query: TableQuery) -> Section:
    rows = [
        Row(
            label,
            runs[0].method,
            {
                pair: _build_cell(cell_runs, query.select)
                for pair, cell_runs in group_by(runs, lambda run: run.pair).items()
            },
            is_upper_bound=runs[0].uses_target_labels or runs[0].method == UPPER_BOUND_METHOD,
        )
        for label, runs in group_by(records, lambda record: record.label).items()
    ]
    present = dict.fromkeys(record.pair for record in records)
    pairs = [pair for pair in dict.fromkeys(query.pairs or present) if pair in present]
    tuning = records[0].tuning
    ranked_by = resolve_ranking_rule(
        query.rank_by, query.select or (tuning.rule if tuning else None)
    )
    section = Section(
        title, records[0].protocol, pairs, rows, [], query.against or BASELINE_METHOD, ranked_by
    )
    add_gains(section)
    section.rows = _arrange_rows(section, query)
    mark_best_cells(section)
    add_ranks(section, query.select)
    labels = {row.label for row in section.rows}
    section.notes[:0] = _create_notes(
        section, [run for run in records if run.label in labels], query.select
    )
    if query.published:
        add_published_rows(section, records[0].settings.augment)
    return section


def _arrange_rows(section: Section, query: TableQuery) -> list[Row]:
    """Filter and sort the rows. A method's variants stay together by default."""
    names = dict.fromkeys(query.methods or (row.method for row in section.rows))
    named = (row for name in names for row in section.rows if name in (row.method, row.label))
    rows = list({row.label: row for row in named}.values())
    if query.sort == "name":
        rows.sort(key=lambda row: row.label)
    elif query.sort == "accuracy":
        rows.sort(key=lambda row: -(row.compute_mean_accuracy(section.pairs) or -1))
    return rows


def _create_notes(section: Section, records: list[Record], rule: str | None) -> list[str]:
    rules = group_by(records, lambda record: _format_rule(rule or record.settings.select))
    rule_summary = "; ".join(
        name
        if len(rules) == 1
        else f"{name} for {', '.join(group_by(runs, lambda run: run.label))}"
        for name, runs in rules.items()
    )
    budget = next(map(_format_tuning_budget, records), "") or "no trials, the protocol's options"
    samples = {record.pair: record for record in records}.values()
    datasets = (dataset for record in samples for dataset in (record.source, record.target))
    data = dict.fromkeys(f"{dataset.name} ({dataset.fingerprint[:6]})" for dataset in datasets)
    pairs_by_note: dict[str, list[str]] = {}
    for record in samples:
        for note in record.notes:
            pairs_by_note.setdefault(note, []).append(record.pair)
    return [
        f"Target test accuracy in %, mean ± sample deviation (seeds). Checkpoint: {rule_summary}.",
        f"Tuning: {budget}. Data: {', '.join(data)}.",
        *(f"{', '.join(pairs)}: {note}" for note, pairs in pairs_by_note.items()),
        *(
            f"{row.label} on {pair}, {reason}"
            for row in section.rows
            for pair, cell in row.cells.items()
            for reason in cell.reasons
        ),
        *(
            f"The rows of {method} come from different versions of its code."
            for method, runs in group_by(records, lambda run: run.method).items()
            if len({run.method_version for run in runs}) > 1
        ),
        *dict.fromkeys(caveat for record in samples for caveat in record.caveats),
    ]


def _build_cell(records: list[Record], rule: str | None) -> Cell:
    # A search may select again, and a protocol may be edited. The row has the newest options.
    options = records[-1].options
    similar_runs = [run for run in records if run.options.items() <= options.items()]
    # A seed counts once, though a copied directory or a second --select may hold it twice.
    by_seed = {
        run.seed: run for run in sorted(similar_runs, key=lambda run: run.status == "finished")
    }
    cell, absences = Cell(), {}
    for seed, run in sorted(by_seed.items()):
        match _select_checkpoint_or_reason(run, rule):
            case (absence, reason):
                absences[f"seed {seed}: {reason}"] = absence
            case checkpoint:
                cell.selections.append((run, checkpoint))
    if omitted_count := len(records) - len(similar_runs):
        absences[f"{omitted_count} run(s) with earlier options are left out."] = ""
    accuracies = list(cell.by_seed.values())
    cell.mean = statistics.fmean(accuracies) if accuracies else None
    cell.deviation = compute_sample_deviation(accuracies)
    cell.scored_count, cell.attempted_count = len(accuracies), len(by_seed)
    # A finished run lacks an accuracy only if its target has no labelled test split.
    cell.absence = "unavailable" if cell.selections and not accuracies else ""
    cell.absence, cell.reasons = cell.absence or next(iter(absences.values()), ""), tuple(absences)
    cell.select, cell.caveats = rule or records[0].settings.select, tuple(records[0].caveats)
    return cell


def _select_checkpoint_or_reason(
    record: Record, rule: str | None
) -> EvaluationResult | tuple[str, str]:
    """Return the selected checkpoint, or a short and a long reason why there is none."""
    if record.status == "failed":
        return "failed", f"failed. {record.error}"
    if record.status == "unfinished":
        return "unfinished", "still running, or stopped. The same command resumes it."
    rule = rule or record.settings.select
    requirement = "target labels" if rule == ORACLE else f"the validator {rule}"
    return select_checkpoint(record.checkpoints, rule) or (
        "unscored",
        f"it ran without {requirement}.",
    )
