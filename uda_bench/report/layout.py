"""Render sections, and the regrets of selection rules, as grids of text and flat entries."""

import statistics
from collections.abc import Iterator, Sequence

from uda_bench.report.model import (
    BASELINE_METHOD,
    UPPER_BOUND_METHOD,
    Bold,
    Cell,
    RenderedTable,
    Row,
    Section,
)
from uda_bench.report.sections import format_section_title
from uda_bench.runs.grouping import group_by
from uda_bench.selection.regret import Regret

BELOW_BASELINE_MARK = "↓"

type Grid = list[list[str]]


def render_section(section: Section) -> RenderedTable:
    grids, notes = [_build_accuracy_grid(section)], [*section.notes]
    cells = [cell for row in section.rows for cell in row.cells.values()]
    legend = []
    if any(cell.is_best for cell in cells):
        legend.append(
            "Bold (in plain text, *): the best, and any that a paired t-test cannot tell from it "
            "(false discovery rate 5%; it needs two shared seeds)."
        )
    if any(cell.is_below_baseline for cell in cells):
        legend.append(f"{BELOW_BASELINE_MARK}: below {BASELINE_METHOD}.")
    if any(cell.gain for cell in cells):
        legend.append(f"Gain: over {section.against}, paired by seed [95% interval].")
        has_gap_closed = any(cell.gap_closed is not None for cell in cells)
        legend += [f"Gap closed: from {BASELINE_METHOD} to {UPPER_BOUND_METHOD}."] * has_gap_closed
        if len(section.pairs) > 1:
            grids.append(_build_gain_grid(section, has_gap_closed))
        else:
            _append_gain_columns(grids[0], section, has_gap_closed)
    notes[1:1] = [" ".join(legend)] * bool(legend)
    for pair in section.pairs:
        if ranked_cells := _sort_cells_by_score(section, pair):
            grids.append(_build_ranking_grid(ranked_cells, pair, section.ranked_by))
            notes.append(
                f"{pair} has no labels to score on, so its methods are ranked by "
                f"{section.ranked_by}, which is only an estimate. "
                f"The run to use: {ranked_cells[0][1].best_run}"
            )
    return RenderedTable(section.title, grids, notes, list(_build_entries(section)))


def group_regrets(regrets: Sequence[Regret]) -> dict[str, list[Regret]]:
    """Group `regrets` by a title that names the candidates, the pair and the conditions."""

    def format_title(regret: Regret) -> str:
        conditions = format_section_title(regret.run.model_copy(update={"tuning": None}))
        return f"Choosing among {regret.among} on {regret.run.pair}: {conditions}"

    return group_by(regrets, format_title)


def render_regrets(regrets: Sequence[Regret]) -> list[RenderedTable]:
    tables = []
    for title, group in group_regrets(regrets).items():
        run = group[0].run
        shared_fields = {"section": title, "among": group[0].among, "pair": run.pair}
        entries: list[dict[str, object]] = []
        grid = [["Rule", "Mean loss", "Worst loss", "Mean on training labels", "Choices"]]
        for rule, rule_regrets in group_by(group, lambda regret: regret.rule).items():
            losses = {
                "mean": statistics.fmean(regret.test for regret in rule_regrets),
                "worst": max(regret.test for regret in rule_regrets),
                "train_mean": statistics.fmean(regret.train for regret in rule_regrets),
            }
            entries.append({**shared_fields, "rule": rule, **losses, "n": len(rule_regrets)})
            grid.append(
                [rule, *(f"{loss:z.2f}" for loss in losses.values()), str(len(rule_regrets))]
            )
        note = "Points of test accuracy lost against the oracle, which chooses on training labels."
        tables.append(RenderedTable(title, [grid], [note, *run.caveats], entries))
    return tables


def _build_accuracy_grid(section: Section) -> Grid:
    grid = [["Method", *section.pairs, "Mean"]]
    for row in section.rows:
        average = row.compute_mean_accuracy(section.pairs)
        cells = [_format_accuracy(row.cells.get(pair, Cell())) for pair in section.pairs]
        grid.append([row.label, *cells, "n/a" if average is None else f"{average:.2f}"])
    # With one pair, the Mean column is redundant.
    return grid if len(section.pairs) > 1 else [line[:-1] for line in grid]


def _format_accuracy(cell: Cell) -> str:
    if cell.mean is None:
        return cell.absence
    text = f"{cell.mean:.2f}" + ("" if cell.deviation is None else f" ± {cell.deviation:.2f}")
    if cell.scored_count is None:
        return text
    total_suffix = (
        "" if cell.scored_count == cell.attempted_count else f" of {cell.attempted_count}"
    )
    text = (
        f"{BELOW_BASELINE_MARK} " * cell.is_below_baseline
        + f"{text} ({cell.scored_count}{total_suffix})"
    )
    return Bold(text) if cell.is_best else text


def _format_gain_and_gap(cell: Cell) -> tuple[str, str]:
    gain = f"{cell.gain.mean:+z.2f}" if cell.gain else ""
    if cell.gain and cell.gain.interval:
        gain += " [{:z.2f}, {:z.2f}]".format(*cell.gain.interval)
    return gain, "" if cell.gap_closed is None else f"{cell.gap_closed:z.0%}"


def _append_gain_columns(grid: Grid, section: Section, has_gap_closed: bool) -> None:
    cells = (row.cells.get(section.pairs[0], Cell()) for row in section.rows)
    gain_rows = [("Gain", "Gap closed"), *map(_format_gain_and_gap, cells)]
    for line, (gain, gap) in zip(grid, gain_rows, strict=True):
        line += [gain, gap] if has_gap_closed else [gain]


def _build_gain_grid(section: Section, has_gap_closed: bool) -> Grid:
    grid = [["Gain, gap closed" if has_gap_closed else "Gain", *section.pairs]]
    for row in section.rows:
        cells = [row.cells.get(pair, Cell()) for pair in section.pairs]
        if any(cell.gain for cell in cells):
            grid.append(
                [
                    row.label,
                    *(", ".join(filter(None, _format_gain_and_gap(cell))) for cell in cells),
                ]
            )
    return grid


def _sort_cells_by_score(section: Section, pair: str) -> list[tuple[Row, Cell]]:
    cells = [
        (row, cell) for row, cell in section.get_finished_cells(pair) if cell.score is not None
    ]
    return sorted(cells, key=lambda entry: -(entry[1].score or 0))


def _build_ranking_grid(ranked_cells: list[tuple[Row, Cell]], pair: str, rule: str) -> Grid:
    grid = [[f"Ranking on {pair}", rule, "Largest predicted class"]]
    for rank, (row, cell) in enumerate(ranked_cells, 1):
        run, checkpoint = next(
            entry for entry in cell.selections if entry[0].run_dir == cell.best_run
        )
        fraction, name = max(zip(checkpoint.class_shares, run.classes, strict=True))
        grid.append([f"{rank}. {row.label}", f"{cell.score:.4f}", f"{name}: {fraction:.0%}"])
    return grid


def _build_entries(section: Section) -> Iterator[dict[str, object]]:
    """Yield a flat dictionary for each cell, for CSV and JSON."""
    for row in section.rows:
        for pair in section.pairs:
            cell = row.cells.get(pair, Cell())
            low, high = (cell.gain and cell.gain.interval) or (None, None)
            run = cell.selections[0][0] if cell.selections else None
            yield {
                "section": section.title,
                "protocol": section.protocol,
                "method": row.method,
                "label": row.label,
                "pair": pair,
                "select": cell.select,
                "mean": cell.mean,
                "deviation": cell.deviation,
                "n": cell.scored_count,
                "attempted": cell.attempted_count,
                "absence": cell.absence if cell.mean is None or cell.reasons else None,
                "notes": " ".join(" ".join([*cell.reasons, *cell.caveats]).split()),
                "citation": row.citation,
                "trials": run.tuning.trials if run and run.tuning else None,
                "data": f"{run.source.fingerprint} {run.target.fingerprint}" if run else None,
                "best": cell.is_best,
                "below_source_only": cell.is_below_baseline,
                "against": section.against if cell.gain else None,
                "gain": cell.gain.mean if cell.gain else None,
                "gain_low": low,
                "gain_high": high,
                "gap_closed": cell.gap_closed,
                "ranked_by": None if cell.score is None else section.ranked_by,
                "score": cell.score,
                "best_run": cell.best_run,
            }
