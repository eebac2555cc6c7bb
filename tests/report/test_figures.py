from pathlib import Path

import numpy as np
import pytest

import uda_bench
from tests.support.records import create_record
from uda_bench.report.class_figures import TARGET_ONLY_LABEL
from uda_bench.report.figures import PAIR_FIGURES, draw_pair_figures
from uda_bench.report.sections import build_sections
from uda_bench.runs.predictions import save_predictions


def save_run(labels, predictions, classes=("cat", "dog")):
    record = create_record(classes=list(classes))
    record.save()
    arrays = {
        "test_labels": np.array(labels),
        "test_classes": np.array(predictions),
        "sample_labels": np.array(labels),
        "sample_probabilities": np.eye(len(classes))[predictions],
        "embedding": np.random.default_rng(0).normal(size=(4 + len(labels), 4)),
        "embedding_source_labels": np.array([0, 1, 0, 1]),
    }
    for checkpoint in record.checkpoints:
        save_predictions(record.run_dir, checkpoint.step, arrays)
    return record


def draw_axes(record):
    [section] = build_sections([record])
    return {name: figure.axes for name, (_, figure) in draw_pair_figures(section, record.pair)}


def test_confusion_matrix_has_percentages_of_each_true_class():
    axes = draw_axes(save_run([0, 0, 1, 1], [0, 1, 1, 1]))
    assert axes["confusion"][0].images[0].get_array().tolist() == [[50, 50], [0, 100]]
    assert axes["classes"][0].images[0].get_array().tolist() == [[50, 100]]


def test_target_only_classes_count_as_errors():
    axes = draw_axes(save_run([0, 1, 2, 2, 3, 7], [0, 1, 0, 1, 1, 1]))
    assert axes.keys() == PAIR_FIGURES.keys()
    confusion = axes["confusion"][0]
    assert confusion.images[0].get_array().tolist() == [[100, 0], [0, 100], [25, 75]]
    assert confusion.get_yticklabels()[-1].get_text() == TARGET_ONLY_LABEL
    assert axes["classes"][0].images[0].get_array().tolist() == [[100, 100, 0]]
    assert [len(points.get_offsets()) for points in axes["embedding"][1].collections] == [4, 2, 4]


@pytest.mark.parametrize("figure_directory", [None, "figures"])
def test_missing_glyphs_give_one_warning_only_for_saved_figures(
    figure_directory, capsys, monkeypatch
):
    monkeypatch.setattr("uda_bench.utils.fonts._find_font_family", lambda character: None)
    record = save_run([0, 1], [0, 1], classes=("猫", "犬"))
    monkeypatch.delitem(PAIR_FIGURES, "embedding")
    uda_bench.write_report("report.html", Path(record.run_dir), figures=figure_directory)
    assert capsys.readouterr().err.count("(犬 猫)") == bool(figure_directory)
