import json
import subprocess
import sys

import pytest

import uda_bench
from uda_bench.plugins.registry import REGISTRIES
from uda_bench.utils import console

RUN = "run --method se --pair fonts-optdigits --steps 2"
COMPARE = "compare --methods se,source-only --pairs fonts-optdigits --steps 2 --batch-size 4"


def test_run_prints_only_the_record_on_standard_output(cli):
    status, output, errors = cli(f"{RUN} --seed 7 --set rampup=80 --json")
    record = json.loads(output)
    field_names = "format method pair protocol seed status accuracy selected_step train_seconds"
    assert {*field_names.split(), "weights_sha256", "run_dir"} <= record.keys()
    assert (status, record["seed"], record["variant"]) == (0, 7, {"rampup": 80})
    assert "se (rampup=80) on fonts-optdigits" in errors


def test_compare_prints_a_row_for_each_variant_and_python_reuses_its_runs(cli, capsys):
    status, output, _ = cli(f"{COMPARE} --seeds 2 --set se.rampup=0,80 --format json")
    rows = [(entry["label"], entry["n"]) for entry in json.loads(output)]
    assert (status, rows) == (0, [("se", 2), ("se (rampup=80)", 2), ("source-only", 2)])
    assert cli("table --format json")[1] == output

    options = {"se": {"rampup": [0, 80]}}
    frame = uda_bench.compare(
        "se", "fonts-optdigits", seeds=2, options=options, steps=2, batch_size=4
    )
    assert len(frame) == 4
    assert capsys.readouterr().err.startswith("Reusing 4 finished runs")


@pytest.mark.parametrize("kind", REGISTRIES)
def test_list_describes_every_plugin(cli, kind):
    entries = json.loads(cli(f"list {kind} --json")[1])
    assert all(entry["description"] for entry in entries)
    builtin_rules = ["ensv", "oracle"] * (kind == "validators")
    assert [entry["name"] for entry in entries] == [*sorted(REGISTRIES[kind].all()), *builtin_rules]
    assert cli(f"list {kind}")[1].startswith(entries[0]["name"])


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run --method dwt_mec --pair fonts-optdigits", "Did you mean dwt-mec"),
        ("run --method SE --pair fonts-optdigits", "Did you mean se"),
        ("run --method se --pair synsigns-gtsbr", "Did you mean synsigns-gtsrb"),
        (f"{RUN} --protocol slow", "Choose from: features"),
        (f"{RUN} --backbone resnet", "Unknown backbone"),
        (f"{RUN} --augment weird", "Unknown augmentation"),
        (f"{RUN} --select oracel", "Unknown validator"),
        (f"{RUN} --precision half", "Unknown precision"),
        (f"{RUN} --device gpu", "--device cpu"),
        (f"{RUN} --device cuda:99", "--device cpu"),
        ("run --method se --pair fonts-optdigits --steps 0", "steps"),
        (f"{RUN} --seed -1", "seed"),
        (f"{RUN} --batch-size 1", "at least 2"),
        (f"{RUN} --batch-size 99999999", "16384"),
        (f"{RUN} --set treshold=0.9", "Did you mean threshold"),
        (f"{RUN} --set threshold=96", "less than or equal to 1"),
        (f"{RUN} --set threshold", "OPTION=VALUE"),
        (f"{RUN} --set weight=1 --set weight=2", "twice"),
        (f"{RUN} --plugin absent.py", "no plugin file absent.py"),
        (f"{COMPARE} --set rampup=80", "METHOD.OPTION=VALUE"),
        (f"{COMPARE} --set dwt.weight=1", "not being run"),
        (f"{COMPARE} --seeds 0", "at least one"),
        (f"{COMPARE} --seeds 999999999", "limit is 100,000"),
        (f"{COMPARE} --format pdf", "Unknown format"),
        (f"{COMPARE} --pairs fonts-optdigits,usps-mnist", "usps is not in"),
        (f"{RUN} --image-size 32", "fixed size"),
        (f"{RUN} --weights absent.pth", "for a pretrained backbone"),
        (f"{RUN} --backbone compact:large", "Unknown backbone"),
        (f"{RUN} --source a --target b", "either a pair"),
        (f"{RUN} --augment tf,tfa", "use compare"),
        ("run --method se", "give a source and a target"),
        ("run --method se --source a", "both a source and a target"),
        ("run --method se --source a --target b", "no directory or file"),
        (f"{COMPARE} --trials 0", "trials"),
        (f"{COMPARE} --trials 2 --rank-by bmn", "Unknown validator"),
        (f"{COMPARE} --executor dask", "Unknown executor"),
        (f"{COMPARE} --jobs 0", "--jobs must be"),
        (f"{COMPARE} --partition gpu", "requires --executor slurm"),
        ("compare absent.toml", "french2018-table1"),
        ("predict . images", "not a run directory"),
        ("export . -o model.h5", ".pt2"),
        ("report", "no results directory"),
        ("table", "no results directory"),
        ("list things", "Unknown kind"),
        ("data get minst", "Did you mean mnist"),
        ("data preview fonts-optdigits -o x.doc", "must end in .png"),
    ],
)
def test_invalid_input_gives_a_short_error_before_training(cli, command, message, tmp_path):
    status, output, errors = cli(command)
    assert (status, output) == (2, "")
    assert message in errors
    assert "takes one value" not in errors
    assert len(errors[errors.index("Error:") :].splitlines()) <= 2
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize(
    ("command", "heavy_modules"),
    [("--help", {"torch", "numpy", "pydantic"}), ("table", {"torch", "pandas"})],
)
def test_command_does_not_import_unneeded_libraries(run, command, heavy_modules):
    run()
    arguments = [sys.executable, "-X", "importtime", "-m", "uda_bench", command]
    result = subprocess.run(arguments, capture_output=True, encoding="utf-8", check=True)
    imported = {entry.rpartition("|")[2].strip() for entry in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & heavy_modules


def test_progress_is_logged_as_lines_without_a_terminal(cli, monkeypatch):
    monkeypatch.setattr(console, "PROGRESS_LOG_INTERVAL_SECONDS", 0)
    errors = cli(RUN)[2]
    assert "se: 50%, 0:00:" in errors
    assert "\x1b" not in errors
    assert "\r" not in errors


def test_progress_is_a_bar_on_a_terminal(start, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    output, errors = start(f"{RUN} --json").communicate()
    assert "━" in errors
    assert json.loads(output)["status"] == "finished"
