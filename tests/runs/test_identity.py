"""When a run is reused, and what its record says of its origin."""

import hashlib
import json
import shutil
from dataclasses import make_dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import torch

import uda_bench
from tests.support.images import write_class_directories
from uda_bench import Record
from uda_bench.plugins import source
from uda_bench.plugins.registry import METHODS, VALIDATORS
from uda_bench.plugins.source import SourceFile


def test_the_record_says_how_to_repeat_the_run(run):
    record = run(steps=8)
    directory = Path(record.run_dir)
    stored = json.loads((directory / "record.json").read_text())
    assert (stored["format"], stored["status"], stored["selected_step"]) == (2, "finished", 8)
    assert stored["environment"]["torch"] == torch.__version__
    assert stored["settings"]["steps"] == stored["overrides"]["steps"] == 8
    assert len(stored["target"]["fingerprint"]) == 16
    assert set(stored["code"]) == {"training", "method se", "backbone compact"}
    kinds = {component.split()[0] for component in stored["versions"]}
    assert kinds >= {"training", "method", "backbone", "pair", "augmentation", "optimizer"}
    assert len(stored["provenance"]["training_code_digest"]) == 16
    last = stored["checkpoints"][-1]
    assert set(last["scores"]) == {*VALIDATORS.all(), "ensv"}
    assert last["accuracy"] == stored["accuracy"]
    assert 0 < last["target_train_accuracy"] < 100
    weights = (directory / "chosen.safetensors").read_bytes()
    assert hashlib.sha256(weights).hexdigest() == stored["weights_sha256"]
    assert {path.stem for path in directory.glob("*.safetensors")} == {"chosen", "last"}
    assert np.load(directory / "predictions" / "step-8.npz")["test_classes"].shape == (597,)
    assert Record.from_directory(directory) == record


def test_a_finished_run_is_reused_only_while_nothing_changes(run, monkeypatch):
    first = run()
    assert run() == run(options={"rampup": "0"}, augment="strong") == first
    changed = [run(steps=5), run(precision="bfloat16"), run(options={"weight": 1})]
    monkeypatch.setitem(METHODS._plugins, "se", replace(METHODS["se"], version=99))
    changed.append(run())
    monkeypatch.setattr("uda_bench.runs.identity.TRAINING_VERSION", 0)
    assert len({record.run_dir for record in (first, *changed, run())}) == 6


@pytest.mark.parametrize(
    ("old", "new", "is_reused"),
    [
        ("def entropy(", "# A comment.\ndef entropy(", True),
        ('"""', '"""Reworded. ', True),
        ("def entropy(", "SCALE = -50\ndef entropy(", False),
    ],
)
def test_only_an_edit_to_the_checkouts_code_retrains(run, monkeypatch, old, new, is_reused):
    first = run("entropy")
    spec, file = source._imported_files["uda_bench.nn.losses"]
    assert old in file.text
    edited = SourceFile(file.module, file.path, file.text.replace(old, new, 1))
    monkeypatch.setitem(source._imported_files, file.module, (spec, edited))
    assert (run("entropy").run_dir == first.run_dir) == is_reused


def test_an_upgrade_with_the_same_declared_versions_reuses_runs(run, monkeypatch):
    first = run("entropy")
    spec, file = source._imported_files["uda_bench.nn.losses"]
    upgraded = SourceFile(file.module, file.path, file.text + "\nUNUSED = 1\n")
    monkeypatch.setitem(source._imported_files, file.module, (spec, upgraded))
    verified = uda_bench.runs.identity._load_verified_digests()
    monkeypatch.setitem(verified, file.module, upgraded.syntax_digest)
    assert run("entropy") == first


def test_a_comment_in_a_plugin_reuses_its_run_which_has_a_copy_of_the_file(cli, run):
    cli("new mine")
    original = Path("mine.py").read_text()
    first = run("mine", plugins="mine.py")
    [copy] = first.provenance.plugin_files
    assert Path(first.run_dir, copy).read_text() == original
    Path("mine.py").write_text("# A comment.\n" + original.replace('"""', '"""Reworded. ', 1))
    assert run("mine", plugins="mine.py") == first


def test_a_changed_default_retrains_and_a_new_option_does_not(run, monkeypatch):
    def set_options(**defaults):
        fields = [(name, float, default) for name, default in defaults.items()]
        options_class = make_dataclass("Options", fields, frozen=True)
        monkeypatch.setattr(METHODS["entropy"].factory, "Options", options_class)

    keywords = {"protocol": "standard", "backbone": "compact"}  # It sets no option of the method.
    set_options(weight=0.1)
    first = run("entropy", **keywords)
    set_options(weight=0.1, added=0)
    assert run("entropy", **keywords) == first
    set_options(weight=0.5)
    assert run("entropy", **keywords).weights_sha256 != first.weights_sha256


def test_a_run_without_its_weights_is_trained_again(run):
    first = run()
    Path(first.run_dir, "chosen.safetensors").unlink()
    assert run().weights_sha256 == first.weights_sha256
    assert uda_bench.evaluate(first.run_dir, device="cpu") == first.accuracy


def test_runs_survive_moving_the_project_and_deleting_the_cache(run, monkeypatch, tmp_path):
    Path("project").mkdir()
    monkeypatch.chdir("project")
    write_class_directories("source"), write_class_directories("target", seed=1)
    images = np.random.default_rng(0).integers(256, size=(2, 20, 8, 8), dtype=np.uint8)
    arrays = {"source": (images[0], np.arange(20) % 2), "target": (images[1], np.arange(20) % 2)}
    paths = {"source": "source", "target": "target"}
    records = [run("dwt", None, cache="cache", **data) for data in (paths, arrays)]
    shutil.rmtree("cache")
    monkeypatch.chdir((tmp_path / "project").rename(tmp_path / "moved"))
    for record in records:
        assert uda_bench.evaluate(record.run_dir, device="cpu") == record.accuracy
    assert run("dwt", None, **paths).requested == records[0].requested
