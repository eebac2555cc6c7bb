"""The style, and the order and colors of methods, that the report's figures share."""

from itertools import cycle
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from uda_bench.report.formats import collapse_whitespace
from uda_bench.report.model import BASELINE_METHOD, Cell, Row, Section

RC_PARAMS: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "text.parse_math": False,  # A $ in a class name is literal.
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "svg.hashsalt": "uda-bench",
}
FIGURE_WIDTH, FIGURE_HEIGHT = 5.6, 3.7
MAX_METHOD_COUNT = 10
_PALETTE = "#0072b2 #d55e00 #009e73 #cc79a7 #e69f00 #56b4e9 #882255 #999933 #332288 #44aa99"
COLORS = _PALETTE.split()


class CaptionedFigure(NamedTuple):
    caption: str
    figure: Figure


class PairResults:
    """A section's cells for one pair, by descending accuracy, or by score if it is unlabeled."""

    def __init__(self, section: Section, pair: str) -> None:
        cells = section.get_finished_cells(pair)
        self.is_labeled = any(cell.mean is not None for _, cell in cells)
        self.rule = section.ranked_by
        self.metric_name = (
            "Target test accuracy (%)" if self.is_labeled else f"Score by {self.rule}"
        )
        self.cells = [(row, cell) for row, cell in cells if self.get_metric(cell) is not None]
        self.cells.sort(key=lambda entry: -(self.get_metric(entry[1]) or 0))
        self.baseline_cell = next(
            (cell for row, cell in self.cells if row.label == BASELINE_METHOD), None
        )
        self.adaptation_cells = [
            (row, cell)
            for row, cell in self.cells
            if not row.is_upper_bound and row.label != BASELINE_METHOD
        ]
        self._colors = dict(zip((row.label for row, _ in self.adaptation_cells), cycle(COLORS)))

    @property
    def classes(self) -> list[str]:
        run, _ = self.cells[0][1].selections[0]
        return run.classes

    def get_metric(self, cell: Cell) -> float | None:
        return cell.mean if self.is_labeled else cell.score

    def get_color(self, row: Row) -> str:
        return self._colors.get(row.label, "#222222" if row.is_upper_bound else "#888888")

    def get_top_cells(self, method_count: int) -> list[tuple[Row, Cell]]:
        """Return the best `method_count` adaptation methods, the baseline and the upper bound."""
        omitted_labels = {row.label for row, _ in self.adaptation_cells[method_count:]}
        return [(row, cell) for row, cell in self.cells if row.label not in omitted_labels]


def create_figure() -> tuple[Figure, Axes]:
    figure = Figure((FIGURE_WIDTH, FIGURE_HEIGHT))
    return figure, figure.subplots()


def truncate_label(label: str, max_length: int = 32) -> str:
    return collapse_whitespace(label)[:max_length]
