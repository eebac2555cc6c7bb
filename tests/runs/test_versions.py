"""Which version of a row a table shows, and that it says what it left out."""

import json
from pathlib import Path

import pytest

import uda_bench
from tests.support.records import create_record, get_table_line, save_records
from uda_bench.runs.storage import load_records, save_json_lines


def save_run(method="se", version="1", training="2", **fields):
    versions = {f"method {method}": version, "training": training}
    save_records(create_record(method, versions=versions, **fields))


@pytest.mark.parametrize("status", ["failed", "unfinished"])
def test_a_run_that_did_not_finish_displaces_no_finished_run(status):
    save_run(accuracy=80), save_run(version="2", status=status)
    assert get_table_line("se") == "se 80.00 (1)"
    assert uda_bench.load_results().accuracy.tolist() == [80]


def test_a_new_version_of_one_row_leaves_the_other_rows():
    save_run("dwt"), save_run(), save_run(training="3")
    assert sorted(uda_bench.load_results().method) == ["dwt", "se"]
    sections = {
        entry["method"]: entry["section"] for entry in json.loads(uda_bench.table(format="json"))
    }
    assert sections["se"] == f"{sections['dwt']}, with training version 3 for usps-mnist"


@pytest.mark.parametrize("format", ["text", "markdown", "latex", "html", "csv", "json"])
def test_every_format_reports_superseded_runs(format, cli):
    save_run(seed=0), save_run(seed=1), save_run(version="2")
    assert "left out: 2 of se" in "".join(cli(f"table --format {format}")[1:])


def test_a_section_of_edited_training_code_says_so():
    save_run(training="2+abc")
    assert "edited training code 2+abc" in uda_bench.table()


def test_a_filter_that_leaves_only_superseded_runs_says_so():
    save_run(pair="old"), save_run(version="2")
    with pytest.raises(uda_bench.UserError, match="left out: 1 of se"):
        uda_bench.table(pairs="old")


def test_all_versions_can_be_shown(cli, capsys):
    save_run(accuracy=80), save_run(version="2", accuracy=90)
    assert uda_bench.load_results().version.tolist() == ["2"]
    assert "left out: 1 of se" in capsys.readouterr().err
    assert sorted(uda_bench.load_results(all_versions=True).version) == ["1", "2"]
    entries = json.loads(cli("table --all-versions --format json")[1])
    assert {entry["label"]: entry["mean"] for entry in entries} == {"se (version=1)": 80, "se": 90}


def test_runs_with_earlier_options_are_reported_and_a_new_option_is_not_a_change():
    save_run(seed=0, options={"weight": 1}), save_run(seed=1, options={"weight": 2})
    save_run(seed=2, options={"weight": 2, "added": 0})
    assert get_table_line("se").endswith("(2)")
    assert "1 run(s) with earlier options are left out" in uda_bench.table()


def test_a_json_lines_file_reads_like_its_directory(capsys):
    save_run("dwt"), save_run()
    save_json_lines(Path("copy/sweep.jsonl"), load_records(Path("results/runs")))
    assert uda_bench.table("copy/sweep.jsonl") == uda_bench.table("copy") == uda_bench.table()
    with Path("copy/sweep.jsonl").open("a") as file:
        file.write('\n{"format": 2, "meth')
    assert uda_bench.table("copy") == uda_bench.table()
    assert "sweep.jsonl, line 4 is not a complete JSON object" in capsys.readouterr().err
