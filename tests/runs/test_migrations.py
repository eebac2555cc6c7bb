"""What released versions stored still opens."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import uda_bench
from uda_bench import Record

FIXTURES = Path(__file__).with_name("format_1")
SETTINGS = {"backbone": "tiny", "steps": 8, "plugins": FIXTURES / "tiny.py"}


@pytest.fixture(autouse=True)
def released_results():
    shutil.copytree(FIXTURES / "results", "results/runs")


def find_released_run(method):
    return next(Path("results/runs/bars", method).iterdir())


def test_a_record_keeps_every_field():
    stored = json.loads((find_released_run("se") / "record.json").read_text())
    loaded = Record.from_directory(find_released_run("se")).model_dump(mode="json")
    for name in stored.keys() - {"format", "run_dir"}:
        if isinstance(stored[name], dict):
            assert stored[name].items() <= loaded[name].items(), name
        else:
            assert stored[name] == loaded[name], name
    assert (stored["format"], loaded["format"], loaded["versions"]["method se"]) == (1, 2, "1")


def test_a_finished_run_is_reused_unchanged_and_gives_its_accuracy(run, capsys):
    directory = find_released_run("se")
    content = (directory / "record.json").read_bytes()
    record = run("se", "bars", **SETTINGS)
    assert Path(record.run_dir) == directory
    assert (directory / "record.json").read_bytes() == content
    assert uda_bench.evaluate(directory, device="cpu") == json.loads(content)["accuracy"]
    assert "since this run" not in capsys.readouterr().err


def test_a_new_seed_joins_the_released_run_in_its_table_cell(run):
    run("se", "bars", seed=1, **SETTINGS)
    entries = json.loads(uda_bench.table(format="json", methods="se"))
    assert [entry["n"] for entry in entries] == [2]


@pytest.mark.parametrize(("method", "protocol"), [("dwt", "quick"), ("dann", "standard")])
def test_an_interrupted_run_resumes(run, method, protocol, capsys):
    directory = find_released_run(method)
    resumed = run(method, "bars", protocol=protocol, **SETTINGS)
    assert "Resuming at step 4" in capsys.readouterr().err
    assert Path(resumed.run_dir) == directory
    uninterrupted = run(method, "bars", protocol=protocol, results="other", **SETTINGS)
    actual, expected = (
        # Adam amplifies rounding in a bias before a normalization layer, whose gradient is 0.
        load_file(Path(record.run_dir, "last.safetensors"))["network.head.0.weight"]
        for record in (resumed, uninterrupted)
    )
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-3)


def test_a_record_of_release_0_1_opens_and_predicts(run):
    released = json.loads((FIXTURES / "record-0.1.0.json").read_text())
    Path("old").mkdir()
    Path("old/record.json").write_text(json.dumps(released))
    assert f"{released['accuracy']:.2f} (1)" in uda_bench.table("old")

    record = run("source-only")
    shutil.copy(Path(record.run_dir, "chosen.safetensors"), "old")
    datasets = {
        role: released[role] | {"fingerprint": getattr(record, role).fingerprint}
        for role in ("source", "target")
    }
    released |= datasets | {"weights_sha256": record.weights_sha256, "precision": "float32"}
    Path("old/record.json").write_text(json.dumps(released))
    test = uda_bench.DataStore().load("optdigits").test
    assert uda_bench.predict("old", (test.images, test.labels)).attrs["accuracy"] == record.accuracy
