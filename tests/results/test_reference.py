"""The manual's tables are those of the committed records, which are those of their sweep files."""

import re
import tomllib

import pytest

from results import publish, tables
from uda_bench import api
from uda_bench.config.resolution import get_run_plugins
from uda_bench.plugins.registry import METHODS
from uda_bench.runs.identity import ENCODING_VERSION, TRAINING_VERSION
from uda_bench.runs.storage import load_records

SWEEPS = sorted(file.stem for file in tables.REFERENCE_DIRECTORY.glob("*.toml"))


def test_every_table_matches_its_records():
    for path, text in publish.generate_pages().items():
        assert path.read_text("utf-8") == text, f"Run `python -m results.publish`: {path.name}"


def test_every_generated_table_is_in_a_page():
    pages = "".join(page.read_text("utf-8") for page in publish.PAGES)
    assert {match[2] for match in publish.TABLE.finditer(pages)} == publish.TABLES.keys()


def test_no_table_is_empty_or_left_without_its_records():
    assert all(re.search(r"\d", table().splitlines()[-1]) for table in publish.TABLES.values())
    assert {*tables.REFERENCE_DIRECTORY.glob("*.md")} <= publish.generate_pages().keys()


def test_an_edited_figure_is_detected(tmp_path, monkeypatch):
    original = publish.PAGES[0].read_text("utf-8")
    (page := tmp_path / "README.md").write_text(re.sub(r"\| 9(\d\.)", r"| 8\1", original), "utf-8")
    monkeypatch.setattr(publish, "PAGES", [page])
    assert page.read_text("utf-8") != publish.generate_pages()[page] == original


@pytest.mark.parametrize("sweep", [name for name in SWEEPS if "photos" not in name])
def test_a_sweep_file_requests_its_records(sweep):
    def get_request(run):
        options = None if sweep == "selection" else str(run.options)  # A search chose those.
        return run.label, run.pair, run.protocol, run.seed, run.settings.model_dump_json(), options

    requested = {
        *map(
            get_request,
            api.create_sweep_runner(tables.REFERENCE_DIRECTORY / f"{sweep}.toml").configs,
        )
    }
    found = [get_request(run) for run in tables.load_reference_records(sweep) if not run.is_trial]
    assert requested >= set(found)
    assert len(found) == len(set(found))


@pytest.mark.parametrize("sweep", sorted(set(SWEEPS) - {"photos", "photos-adamatch", "selection"}))
def test_records_have_the_current_declared_versions(sweep):
    api.create_sweep_runner(tables.REFERENCE_DIRECTORY / f"{sweep}.toml")  # Loads its plugins.
    for run in tables.load_reference_records(sweep):
        expected = {name: str(plugin.version) for name, plugin in get_run_plugins(run).items()}
        if run.settings.encoder:
            expected["encoding"] = str(ENCODING_VERSION)
        actual = {name: version.partition("+")[0] for name, version in run.versions.items()}
        message = f"Run {sweep} again, as docs/results.md says: {run.description}"
        assert actual == expected | {"training": str(TRAINING_VERSION)}, message
        edited = {name for name, version in run.versions.items() if "+" in version}
        assert edited <= {"method with-whitening", "method without-weak-source", "pair usps-uneven"}


def test_a_rerun_replaces_its_record_but_never_mixes_precisions(tmp_path, monkeypatch, run):
    monkeypatch.setattr(publish, "RUNS_DIRECTORY", tmp_path / "runs")
    monkeypatch.setattr(publish, "REFERENCE_DIRECTORY", tmp_path / "reference")

    def run_and_merge(*seeds, **settings):
        for seed in seeds:
            run(results="runs/toy", seed=seed, **settings)
        publish.merge_records("toy")

    def list_committed_runs():
        records = load_records(tmp_path / "reference")
        return sorted((record.seed, record.precision, record.settings.steps) for record in records)

    run_and_merge(0, 1, precision="float32", steps=1)
    with pytest.raises(SystemExit, match="would mix precisions"):
        run_and_merge(0, precision="bfloat16", steps=2)
    assert list_committed_runs() == [(0, "float32", 1), (1, "float32", 1)]
    run_and_merge(1, precision="bfloat16", steps=2)
    assert list_committed_runs() == [(0, "bfloat16", 2), (1, "bfloat16", 2)]
    assert [path.name for path in tmp_path.glob("reference/*")] == ["toy.jsonl"]


def test_the_digits_sweep_names_every_method():
    sweep = tomllib.loads((tables.REFERENCE_DIRECTORY / "quick-digits.toml").read_text("utf-8"))
    assert sorted(sweep["methods"]) == sorted(METHODS.all())


def test_records_are_finished_and_hold_no_absolute_path():
    for sweep in SWEEPS:
        assert {run.status for run in tables.load_reference_records(sweep)} == {"finished"}
        text = (tables.REFERENCE_DIRECTORY / f"{sweep}.jsonl").read_text("utf-8")
        assert not re.search(r'"(/|\w:\\)', text), sweep
