import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import uda_bench
from tests.support.records import (
    SETTINGS,
    SPECIAL_CHARACTERS,
    create_record,
    get_table_line,
    save_records,
)
from uda_bench import UserError, table
from uda_bench.report.formats import format_csv, format_markdown
from uda_bench.report.layout import render_section
from uda_bench.report.model import Cell, Row, Section
from uda_bench.report.sections import build_sections


@given(st.lists(st.floats(0, 100), min_size=2, max_size=6))
def test_a_cell_is_the_mean_and_sample_deviation(accuracies):
    [section] = build_sections(
        [create_record(seed=seed, accuracy=accuracy) for seed, accuracy in enumerate(accuracies)]
    )
    cell = section.rows[0].cells["usps-mnist"]
    expected = np.mean(accuracies), np.std(accuracies, ddof=1)
    assert (cell.mean, cell.deviation) == pytest.approx(expected, abs=1e-9)


def test_one_seed_has_no_deviation():
    save_records(
        create_record(),
        create_record("dwt", accuracy=80),
        create_record("dwt", seed=1, accuracy=82),
    )
    assert get_table_line("se") == "se 90.00 (1)"
    assert get_table_line("dwt") == "dwt 81.00 ± 1.41 (2)"
    assert json.loads(table(format="json"))[0]["deviation"] is None


def test_missing_and_failed_cells_show_the_reason_and_have_no_mean():
    failed = {"accuracy": None, "status": "failed", "error": "Diverged."}
    save_records(
        create_record(),
        create_record(seed=1, **failed),
        create_record(pair="mnist-usps", accuracy=80),
    )
    save_records(create_record("dwt"), create_record("custom", **failed))
    save_records(create_record("custom", "mnist-usps", accuracy=None, status="unfinished"))
    assert get_table_line("se") == "se 90.00 (1 of 2) 80.00 (1) 85.00"
    assert get_table_line("dwt") == "dwt 90.00 (1) not run n/a"
    assert get_table_line("custom") == "custom failed unfinished n/a"
    assert "se on usps-mnist, seed 1: failed. Diverged." in table()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"protocol": "roy2019"}, "roy2019 v1"),
        ({"protocol_version": 2}, "quick v2"),
        ({"precision": "bfloat16"}, "bfloat16"),
        ({"overrides": {"steps": 9}}, "steps=9"),
        ({"settings": SETTINGS.model_copy(update={"augment": "none"})}, "none augmentation"),
        ({"settings": SETTINGS.model_copy(update={"learning_rate": 2})}, "2 in place of 1"),
        ({"target": {"name": "d", "fingerprint": "f" * 16, "caveat": None}}, "another copy"),
    ],
)
def test_different_conditions_get_a_separate_titled_section(change, reason):
    default_section, changed_section = build_sections(
        [create_record(), create_record("dwt", **change)]
    )
    assert reason in changed_section.title
    assert reason not in default_section.title


def test_variants_are_labeled_rows_of_one_section():
    [section] = build_sections(
        [create_record(), create_record("dwt"), create_record(variant={"rampup": 80})]
    )
    assert [row.label for row in section.rows] == ["se", "se (rampup=80)", "dwt"]


def test_only_the_newest_version_of_a_method_is_shown():
    save_records(
        create_record(),
        create_record(seed=1),
        create_record(accuracy=70, versions={"method se": "2"}),
        create_record("dwt"),
    )
    assert (get_table_line("se"), get_table_line("dwt")) == ("se 70.00 (1)", "dwt 90.00 (1)")


def test_a_copied_run_counts_once():
    save_records(original := create_record())
    shutil.copytree(original.run_dir, "results/runs/copy")
    assert get_table_line("se") == "se 90.00 (1)"


def test_select_reselects_checkpoints_from_stored_records():
    save_records(create_record())
    assert get_table_line("se", select="confidence") == "se 50.00 (1)"
    with pytest.raises(UserError, match="Did you mean confidence"):
        table(select="confidense")


def test_published_rows_are_added_with_citations():
    save_records(create_record(), create_record("dwt"), create_record(pair="synsigns-gtsrb"))
    assert get_table_line("se, published (tfa) [1]", published=True).split()[4:7] == [
        "99.54",
        "±",
        "0.04",
    ]
    assert "not reported 98.11 ± 0.13" in get_table_line(
        "dwt, published (none) [2]", published=True
    )
    assert "[1] French, Mackiewicz and Fisher" in table(published=True)
    assert "published" not in table()


def test_latex_escapes_names():
    save_records(create_record(SPECIAL_CHARACTERS + r" \input{x}"))
    escaped = r"=a\_b \& 5\% \textbar{} \textless{}script\textgreater{} \textbackslash{}input\{x\}"
    assert escaped in table(format="latex")


def test_csv_escapes_formulas():
    save_records(create_record(SPECIAL_CHARACTERS))
    [row] = csv.DictReader(io.StringIO(table(format="csv")))
    assert (row["label"], row["mean"], row["deviation"]) == (f"'{SPECIAL_CHARACTERS}", "90.0", "")


@given(st.text('a1 _&%|<>=*`[]()\\~$#!-+@",', min_size=1).map(lambda text: f"{text.strip()}x"))
def test_any_name_round_trips_through_markdown_and_csv(name):
    name = " ".join(name.split())
    row = Row(name, name, {"pair": Cell(1.0)})
    tables = [render_section(Section("title", "quick", ["pair"], [row]))]
    tokens = MarkdownIt("commonmark").enable("table").parse(format_markdown(tables))
    cells = [
        [(part.type, part.content) for part in token.children] for token in tokens if token.children
    ]
    assert cells[3:] == [[("text", name)], [("text", "1.00")]]
    [row] = csv.DictReader(io.StringIO(format_csv(tables)))
    assert row["label"].removeprefix("'") == name
    assert row["label"][0] not in "=+-@"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("record.json", create_record().to_json()[:200], "not a complete JSON object"),
        ("record.json", "[1]", "not a complete JSON object"),
        ("record.json", '{"loss": 1}', "not a run record"),
        ("record.json", '{"format": 99}', "needs a newer uda-bench"),
        ("notes.txt", "hello", "belongs to no run record"),
    ],
)
def test_truncated_or_unrelated_file_is_skipped_with_a_warning(cli, name, content, message):
    save_records(create_record())
    Path("results/runs/invalid").mkdir()
    Path("results/runs/invalid", name).write_text(content)
    status, output, errors = cli("table")
    assert (status, "90.00" in output) == (0, True)
    assert f"{Path('results/runs/invalid', name)} " in errors
    assert message in errors


def test_output_suffix_selects_the_format(cli):
    save_records(create_record())
    assert cli("table -o paper/table.tex")[:2] == (0, "")
    assert Path("paper/table.tex").read_text("utf-8") == table(format="latex")


def test_load_results_has_a_row_for_each_run():
    save_records(create_record(), create_record(seed=1, accuracy=92, variant={"rampup": 80}))
    frame = uda_bench.load_results().sort_values("seed")
    assert frame[["variant", "accuracy", "augment"]].values.tolist() == [
        ["", 90, "tfa"],
        ["rampup=80", 92, "tfa"],
    ]
