"""Draw the report's figures: those of one section on one pair, and the rules' regrets."""

import statistics
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes

from uda_bench.report.class_figures import (
    draw_class_metrics,
    draw_confusion_matrix,
    draw_embeddings,
)
from uda_bench.report.figure_style import (
    COLORS,
    MAX_METHOD_COUNT,
    CaptionedFigure,
    PairResults,
    create_figure,
    truncate_label,
)
from uda_bench.report.model import BASELINE_METHOD, Section
from uda_bench.runs.grouping import group_by
from uda_bench.runs.record import EvaluationResult
from uda_bench.selection.regret import Regret

MAX_POINT_COUNT = 40


def draw_learning_curves(results: PairResults) -> CaptionedFigure:
    def get_metric(checkpoint: EvaluationResult) -> float | None:
        return checkpoint.accuracy if results.is_labeled else checkpoint.get_score(results.rule)

    figure, axes = create_figure()
    for row, cell in results.get_top_cells(MAX_METHOD_COUNT):
        steps = [checkpoint.step for checkpoint in cell.selections[0][0].checkpoints]
        curves = np.array(
            [[*map(get_metric, run.checkpoints)] for run, _ in cell.selections], float
        )
        line_style = "--" if row.is_upper_bound or row.label == BASELINE_METHOD else "-"
        color, label = results.get_color(row), truncate_label(row.label)
        marker = "." if len(steps) < 20 else ""
        axes.plot(steps, curves.mean(0), line_style, marker=marker, color=color, label=label)
        axes.fill_between(steps, curves.min(0), curves.max(0), color=color, alpha=0.12, lw=0)
    axes.set(xlabel="Step", ylabel=results.metric_name)
    figure.legend(loc="outside right upper", fontsize=8)
    return CaptionedFigure("Learning curves: the mean of the seeds, and their range.", figure)


def draw_metric_against_time(results: PairResults) -> CaptionedFigure:
    figure, axes = create_figure()
    points = []
    for row, cell in results.get_top_cells(MAX_POINT_COUNT):
        seconds = statistics.fmean(run.train_seconds for run, _ in cell.selections)
        metric, color = results.get_metric(cell) or 0, results.get_color(row)
        axes.errorbar(seconds, metric, cell.deviation, fmt="o", ms=5, lw=1, color=color)
        points.append((seconds, metric, truncate_label(row.label)))
    axes.set(xlabel="Training time (s)", ylabel=results.metric_name)
    axes.set_xlim(0, 1.25 * max(seconds for seconds, _, _ in points) or 1)
    _annotate_points(axes, points)
    return CaptionedFigure("The result against training time.", figure)


# By the name that ends each figure's file name.
PAIR_FIGURES: dict[str, Callable[[PairResults], CaptionedFigure | None]] = {
    "curves": draw_learning_curves,
    "time": draw_metric_against_time,
    "classes": draw_class_metrics,
    "confusion": draw_confusion_matrix,
    "embedding": draw_embeddings,
}


def draw_pair_figures(section: Section, pair: str) -> Iterator[tuple[str, CaptionedFigure]]:
    """Yield (name, figure), skipping figures whose prediction files or labels are missing."""
    results = PairResults(section, pair)
    for name, draw_figure in PAIR_FIGURES.items():
        if results.cells and (figure := draw_figure(results)):
            yield name, figure


def draw_regrets(title: str, regrets: Sequence[Regret]) -> CaptionedFigure:
    """Draw each rule's mean and worst regret on the test split."""
    test_regrets = {
        rule: [regret.test for regret in group]
        for rule, group in group_by(regrets, lambda regret: regret.rule).items()
    }
    rules = sorted(test_regrets, key=lambda rule: -statistics.fmean(test_regrets[rule]))
    means = [statistics.fmean(test_regrets[rule]) for rule in rules]
    maxima = [max(test_regrets[rule]) for rule in rules]
    figure, axes = create_figure()
    axes.barh(rules, means, 0.6, color=COLORS[0], label="mean")
    axes.plot(maxima, rules, "|", ms=13, mew=2, color=COLORS[1], label="worst")
    axes.set_xlabel("Points of test accuracy lost against the oracle")
    figure.legend(loc="outside upper right", ncols=2)
    return CaptionedFigure(f"{title}.", figure)


def _annotate_points(axes: Axes, points: list[tuple[float, float, str]]) -> None:
    """Label each (x, y, text), by descending y, moving a label below any that it would overlap."""
    (_, x_max), (y_min, y_max) = axes.get_xlim(), axes.get_ylim()
    line_height, character_width = 0.04 * (y_max - y_min), 0.0125 * x_max
    boxes: list[tuple[float, float, float]] = []
    for x, y, text in points:
        left, text_y = x + 1.5 * character_width, y
        right = left + len(text) * character_width
        for box_left, box_right, box_y in sorted(boxes, key=lambda box: -box[2]):
            if left < box_right and box_left < right and abs(text_y - box_y) < line_height:
                text_y = box_y - line_height
        boxes.append((left, right, text_y))
        arrow = {"arrowstyle": "-", "lw": 0.4, "relpos": (0, 0.5)} if text_y != y else None
        axes.annotate(text, (x, y), (left, text_y), fontsize=7.5, va="center", arrowprops=arrow)
