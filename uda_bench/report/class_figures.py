"""Draw the figures that show classes: heat maps and feature embeddings.

A stored label of `len(run.classes)` or more is a target class that the source lacks. No model can
predict it. The figures pool all such labels under `TARGET_ONLY_LABEL`.
"""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from uda_bench.report.figure_style import (
    FIGURE_HEIGHT,
    FIGURE_WIDTH,
    MAX_METHOD_COUNT,
    CaptionedFigure,
    PairResults,
    create_figure,
    truncate_label,
)
from uda_bench.report.model import Cell
from uda_bench.runs.predictions import load_predictions
from uda_bench.runs.record import EvaluationResult, Record

TARGET_ONLY_LABEL = "(not in source)"
MAX_CLASS_COUNT, MAX_TICK_COUNT, MAX_ANNOTATED_COLUMN_COUNT = 1_000, 45, 15


def draw_class_metrics(results: PairResults) -> CaptionedFigure | None:
    """Draw each method's accuracy per class, or its predicted class fractions without labels."""
    percentages = {}
    for row, cell in results.get_top_cells(MAX_METHOD_COUNT):
        if not results.is_labeled:
            fractions = [checkpoint.class_shares for _, checkpoint in cell.selections]
            percentages[row.label] = 100 * np.mean(fractions, 0)
        elif (confusion := _compute_confusion_matrix(cell)) is not None:
            percentages[row.label] = confusion.diagonal()
    if not percentages:
        return None
    values = np.array(list(percentages.values()))
    class_names = [*results.classes, TARGET_ONLY_LABEL][: values.shape[1]]
    figure = _draw_heat_map(values, list(percentages), class_names, x_label="Class", y_label="")
    if results.is_labeled:
        return CaptionedFigure("Accuracy on each class, in %.", figure)
    return CaptionedFigure("Images predicted as each class, in %.", figure)


def draw_confusion_matrix(results: PairResults) -> CaptionedFigure | None:
    """Draw the confusion matrix of the best adaptation method."""
    row, cell = (results.adaptation_cells or results.cells)[0]
    if not results.is_labeled or (confusion := _compute_confusion_matrix(cell)) is None:
        return None
    classes = results.classes
    true_classes = [*classes, TARGET_ONLY_LABEL][: len(confusion)]
    figure = _draw_heat_map(
        confusion[:, : len(classes)], true_classes, classes, "Predicted class", "True class"
    )
    return CaptionedFigure(f"Confusion of {row.label}, in % of each true class.", figure)


def draw_embeddings(results: PairResults) -> CaptionedFigure | None:
    """Draw the best adaptation method's features beside the baseline's, or its first ones."""
    if not results.adaptation_cells:
        return None
    run, checkpoint = results.adaptation_cells[0][1].selections[0]
    before = (
        results.baseline_cell.selections[0] if results.baseline_cell else (run, run.checkpoints[0])
    )
    figure = Figure((2 * FIGURE_WIDTH, 1.15 * FIGURE_HEIGHT))
    left, right = figure.subplots(1, 2)
    if not (
        _try_plot_tsne(left, *before, "Before") and _try_plot_tsne(right, run, checkpoint, "After")
    ):
        return None
    right.legend(loc="upper left", bbox_to_anchor=(1, 1), markerscale=1.5, labelcolor="black")
    caption = "Features before and after adaptation, by t-SNE. Colors are classes"
    return CaptionedFigure(caption + ("." if results.is_labeled else ", as predicted."), figure)


def _compute_confusion_matrix(cell: Cell) -> NDArray[np.float64] | None:
    """Return the percentage of each true class (row) predicted as each class, over all seeds.

    The matrix has one more row and column if the test split has target-only classes.
    """
    class_count = len(cell.selections[0][0].classes)
    if class_count > MAX_CLASS_COUNT:
        return None
    counts = np.zeros((class_count + 1, class_count + 1), np.int64)
    for run, checkpoint in cell.selections:
        if arrays := load_predictions(run.run_dir, checkpoint.step, "test_labels", "test_classes"):
            labels, predictions = arrays
            np.add.at(counts, (np.minimum(labels, class_count), predictions), 1)
    if not counts.any():
        return None
    if not counts[-1].any():
        counts = counts[:-1, :-1]
    row_totals = counts.sum(1, keepdims=True)
    return np.where(row_totals > 0, 100 * counts / row_totals.clip(1), np.nan)


def _draw_heat_map(
    values: NDArray[np.float64],
    row_names: Sequence[str],
    column_names: Sequence[str],
    x_label: str,
    y_label: str,
) -> Figure:
    figure, axes = create_figure()
    image = axes.imshow(values, "Blues", aspect="auto", interpolation="none")
    figure.colorbar(image, fraction=0.04).outline.set_visible(False)
    axes.set(xlabel=x_label, ylabel=y_label, frame_on=False)
    for axis, names in ((axes.xaxis, column_names), (axes.yaxis, row_names)):
        if len(names) <= MAX_TICK_COUNT:
            tick_labels = [truncate_label(name, 24) for name in names]
            axis.set_ticks(range(len(names)), tick_labels, fontsize=8 if len(names) < 20 else 5)
    if max(map(len, column_names)) > 2:
        axes.tick_params("x", labelrotation=90)
    axes.tick_params(length=0)
    if len(column_names) <= MAX_ANNOTATED_COLUMN_COUNT:
        for (y, x), value in np.ndenumerate(values):
            if value >= 0.5:
                color = "white" if value > np.dot(image.get_clim(), (0.4, 0.6)) else "black"
                axes.text(x, y, f"{value:.0f}", ha="center", va="center", fontsize=7, color=color)
    return figure


def _try_plot_tsne(axes: Axes, run: Record, checkpoint: EvaluationResult, title: str) -> bool:
    """Plot the checkpoint's stored embedding. Return False if it is missing or degenerate."""
    names = "embedding", "embedding_source_labels", "sample_probabilities"
    arrays = load_predictions(run.run_dir, checkpoint.step, *names)
    if not arrays or min(arrays[0].shape) < 4 or not arrays[0].any():
        return False
    from sklearn.manifold import TSNE

    features, source_labels, probabilities = arrays
    label_arrays = load_predictions(run.run_dir, checkpoint.step, "sample_labels")
    target_labels = label_arrays[0] if label_arrays else probabilities.argmax(1)
    tsne = TSNE(perplexity=min(30, len(features) / 4), max_iter=500, random_state=0)
    source, target = np.split(tsne.fit_transform(features.astype(np.float32)), [len(source_labels)])
    target_labels = target_labels[: len(target)]

    palette = colormaps["tab10" if len(run.classes) <= 10 else "tab20"]
    source_colors = palette(source_labels % palette.N)
    x, y = source.T
    axes.scatter(x, y, s=22, fc="none", ec=source_colors, lw=0.7, alpha=0.7, label="source")
    is_shared = target_labels < len(run.classes)
    target_colors = palette(target_labels[is_shared] % palette.N)
    x, y = target[is_shared].T
    axes.scatter(x, y, s=14, c=target_colors, marker="^", lw=0, label="target")
    if not is_shared.all():
        label = f"target {TARGET_ONLY_LABEL}"
        x, y = target[~is_shared].T
        axes.scatter(x, y, s=14, c="black", marker="x", lw=0.7, label=label)
    axes.set(xticks=[], yticks=[], facecolor="#f7f8fa")
    axes.spines[:].set_visible(False)
    axes.set_title(f"{title}: {truncate_label(run.label, 40)}, step {checkpoint.step:,}")
    return True
