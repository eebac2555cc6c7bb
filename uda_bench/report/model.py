"""The data model of a table, independent of its output format."""

import statistics
from dataclasses import dataclass, field
from typing import NamedTuple

from uda_bench.report.statistics import Difference
from uda_bench.runs.record import EvaluationResult, Record

# Gains are relative to the baseline, and the closed gap is a fraction of the upper bound's gain.
BASELINE_METHOD, UPPER_BOUND_METHOD = "source-only", "target-only"


@dataclass
class Cell:
    """The aggregate of runs that differ only in seed, or a published accuracy."""

    mean: float | None = None
    deviation: float | None = None  # The sample standard deviation. None for one seed.
    scored_count: int | None = None  # The number of seeds that have an accuracy.
    attempted_count: int | None = None  # The number of seeds, including failed and unfinished runs.
    # Why runs have no accuracy: a status for the cell, and a sentence per seed for the notes.
    absence: str = "not run"
    reasons: tuple[str, ...] = ()
    select: str | None = None
    caveats: tuple[str, ...] = ()  # How the datasets differ from the official copies.
    # Each finished run with its selected checkpoint.
    selections: list[tuple[Record, EvaluationResult]] = field(default_factory=list)

    is_best: bool = False
    is_below_baseline: bool = False
    gain: Difference | None = None
    gap_closed: float | None = None
    # Without target labels: the ranking rule's mean score, and the best run's directory.
    score: float | None = None
    best_run: str | None = None

    @property
    def by_seed(self) -> dict[int, float]:
        return {
            run.seed: checkpoint.accuracy
            for run, checkpoint in self.selections
            if checkpoint.accuracy is not None
        }


@dataclass(frozen=True)
class Row:
    label: str
    method: str
    cells: dict[str, Cell]
    citation: str | None = None  # Set only for a published row.
    is_upper_bound: bool = False  # It trains on target labels, and is excluded from rankings.

    def compute_mean_accuracy(self, pairs: list[str]) -> float | None:
        """Return the mean accuracy over `pairs`, or None unless every pair has one."""
        means = [self.cells[pair].mean if pair in self.cells else None for pair in pairs]
        return None if None in means else statistics.fmean(mean or 0 for mean in means)


@dataclass
class Section:
    """Rows that share their conditions, and so are comparable."""

    title: str
    protocol: str
    pairs: list[str]
    rows: list[Row]
    notes: list[str] = field(default_factory=list)
    against: str = BASELINE_METHOD
    ranked_by: str = ""

    def get_finished_cells(self, pair: str) -> list[tuple[Row, Cell]]:
        """Return (row, cell) for each row that has a finished run on `pair`."""
        cells = ((row, row.cells.get(pair)) for row in self.rows)
        return [(row, cell) for row, cell in cells if cell and cell.selections]


class Bold(str):
    """Grid text that is rendered in bold."""


class RenderedTable(NamedTuple):
    """A formatter's input: text `grids` with a header row, and `entries` for CSV and JSON."""

    title: str
    grids: list[list[list[str]]]
    notes: list[str]
    entries: list[dict[str, object]]
