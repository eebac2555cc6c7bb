"""Compare a section's cells: gains over a baseline, best cells, and ranks without labels."""

import math
import statistics

from uda_bench.report.model import BASELINE_METHOD, UPPER_BOUND_METHOD, Section
from uda_bench.report.statistics import (
    compute_gap_closed,
    compute_paired_difference,
    find_best_rows,
)
from uda_bench.runs.grouping import group_by
from uda_bench.selection.ranking import score_runs


def add_gains(section: Section) -> None:
    """Set `gain`, `gap_closed` and `is_below_baseline` of each cell that has an accuracy."""
    for pair in section.pairs:
        cells = {
            row.label: cell
            for row, cell in section.get_finished_cells(pair)
            if cell.mean is not None
        }
        reference, baseline, upper_bound = (
            cells[label].by_seed if label in cells else {}
            for label in (section.against, BASELINE_METHOD, UPPER_BOUND_METHOD)
        )
        if cells and not reference and section.against != BASELINE_METHOD:
            section.notes.append(
                f"There is no gain on {pair}, where {section.against} has no score."
            )
        for label, cell in cells.items():
            if label != section.against:
                cell.gain = compute_paired_difference(cell.by_seed, reference)
            if label not in (BASELINE_METHOD, UPPER_BOUND_METHOD):
                cell.gap_closed = compute_gap_closed(cell.by_seed, baseline, upper_bound)
            if baseline_gain := compute_paired_difference(cell.by_seed, baseline):
                cell.is_below_baseline = baseline_gain.mean < 0
            elif baseline:
                cell.is_below_baseline = (cell.mean or 0) < (cells[BASELINE_METHOD].mean or 0)


def mark_best_cells(section: Section) -> None:
    """Set `is_best` on each pair's best cell and on those not significantly below it."""
    for pair in section.pairs:
        cells = [
            cell
            for row, cell in section.get_finished_cells(pair)
            if cell.mean is not None and not row.is_upper_bound
        ]
        if len(cells) > 1:
            best_mask = find_best_rows([cell.by_seed for cell in cells])
            for cell, is_best in zip(cells, best_mask, strict=True):
                cell.is_best = is_best


def add_ranks(section: Section, checkpoint_rule: str | None) -> None:
    """Set `score` and `best_run` of the cells of each pair that has no accuracy."""
    for pair in section.pairs:
        cells = {
            row.label: cell
            for row, cell in section.get_finished_cells(pair)
            if not row.is_upper_bound
        }
        if any(cell.mean is not None for cell in cells.values()):
            continue
        runs = [run for cell in cells.values() for run, _ in cell.selections]
        scored_runs = [
            scored_run
            for scored_run in score_runs(runs, section.ranked_by, checkpoint_rule)
            if math.isfinite(scored_run.score)
        ]
        for label, group in group_by(scored_runs, lambda scored_run: scored_run.run.label).items():
            cells[label].score = statistics.fmean(scored_run.score for scored_run in group)
            cells[label].best_run = max(group, key=lambda scored_run: scored_run.score).run.run_dir
        if unranked_labels := [label for label, cell in cells.items() if cell.score is None]:
            section.notes.append(
                f"Left out of the ranking on {pair}, for want of a score by {section.ranked_by}: "
                f"{', '.join(unranked_labels)}. "
                "Try --rank-by confidence, or train them in a new directory."
            )
