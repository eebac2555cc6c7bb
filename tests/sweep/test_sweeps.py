"""Sweep files, random search and dry runs."""

import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import uda_bench
from uda_bench import Record, UserError, api
from uda_bench.plugins.registry import VALIDATORS
from uda_bench.sweep.executor_config import ExecutorConfig
from uda_bench.sweep.search import sample_option

SHORT_RUN = {"steps": 4, "batch_size": 8}
SWEEP_TEXT = """
pairs = "fonts-optdigits"
seeds = [3, 5]
steps = 4
options.se.weight = 2

[[rows]]
methods = ["source-only", "se"]
augment = ["tf", "tfa"]

[[rows]]
methods = "se"
augment = "tf"
options.se.rampup = [40, 80]
"""


def count_rows(*arguments, **keywords):
    configs = api.create_sweep_runner(*arguments, **keywords).configs
    return Counter((config.label, config.settings.augment) for config in configs)


def test_a_file_expands_to_its_rows_and_options_filter_them():
    Path("sweep.toml").write_text("\ufeff" + SWEEP_TEXT.replace("\n", "\r\n"), "utf-8")
    plain = [(label, a) for label in ("source-only", "se (weight=2.0)") for a in ("tf", "tfa")]
    ramped = [(f"se (rampup={epochs}, weight=2.0)", "tf") for epochs in (40, 80)]
    assert count_rows("sweep.toml") == dict.fromkeys(plain + ramped, 2)
    assert count_rows("sweep.toml", augment="tfa", seeds=1) == dict.fromkeys(plain[1::2], 1)
    assert count_rows("sweep.toml", methods="source-only") == dict.fromkeys(plain[:2], 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('method = "se"', "method: There is no such key"),
        ("[[rows]]\nseeds = 2", "rows.0.seeds: There is no such key"),
        ("methods = [se]", "not TOML.*line 1"),
        ('methods = "se"\npairs = "usps-mnist"\nsteps = "many"', "Invalid value. steps"),
        ('methods = "se"\npairs = "usps-mnist"\noptions.dwt.weight = 1', "not among the methods"),
    ],
)
def test_an_invalid_file_is_refused_with_the_cause(text, message):
    Path("sweep.toml").write_text(text)
    with pytest.raises(UserError, match=message):
        api.create_sweep_runner("sweep.toml")


def test_paths_in_a_file_are_relative_to_its_directory(cli):
    Path("study").mkdir()
    cli("new study/mine")
    Path("study/s.toml").write_text('plugins = ["mine.py"]\nmethods = "mine"\npairs = "usps-mnist"')
    assert count_rows("study/s.toml") == {("mine", "strong"): 3}


def test_the_builtin_sweeps_have_the_papers_rows():
    french, roy = count_rows("french2018-table1"), count_rows("roy2019-table1")
    assert Counter(french.values()) == {8 * 5: 10, 5: 3}
    assert french["se (rampup=80)", "tf"] == 40
    assert (len(roy), set(roy.values()), roy["dwt-mec-mt", "roy"]) == (11, {10}, 10)
    assert set(count_rows("french2018-table1", pairs="usps-mnist", seeds=1).values()) == {1}


@given(st.floats(0, 1e3), st.floats(1, 1e4), st.booleans(), st.integers())
def test_a_sampled_option_lies_in_its_range(low, width, is_integer, seed):
    value = sample_option((low, low + width), is_integer, random.Random(seed))
    assert low <= value <= low + width
    assert isinstance(value, int) or not is_integer


def test_a_wide_range_is_sampled_log_uniformly():
    samples = [sample_option((0.1, 10), False, random.Random(seed)) for seed in range(1000)]
    assert sum(sample < 1 for sample in samples) == pytest.approx(500, abs=50)


def test_each_method_gets_its_trials_and_the_chosen_one_fresh_seeds(capsys):
    def compare(trials):
        return uda_bench.compare(
            "source-only,dwt,entropy", "fonts-optdigits", trials=trials, seeds=2,
            options={"dwt": {"group_size": 2}}, rank_by="bnm", **SHORT_RUN,
        )  # fmt: skip

    reruns = compare(3)
    trials = uda_bench.load_results(trials=True).query("is_trial")
    assert trials.groupby("method").size().to_dict() == {"dwt": 3, "entropy": 3}
    assert set(trials.seed).isdisjoint(reruns.seed)
    for method, method_trials in trials.groupby("method"):
        runs = [Record.from_directory(Path(directory)) for directory in method_trials.run_dir]
        assert len({run.options["weight"] for run in runs}) == 3
        assert {run.options.get("group_size", 2) for run in runs} == {2}
        best = max(runs, key=lambda run: run.checkpoints[-1].scores["bnm"])
        assert list(reruns[reruns.method == method].options) == [best.options] * 2
    assert uda_bench.table().count("best of 3 trials by bnm") == 2  # One title, and its note.

    capsys.readouterr()
    compare(4)
    assert capsys.readouterr().err.startswith("Reusing 6 finished runs")


def test_a_dry_run_lists_and_estimates_and_trains_nothing(run, cli):
    finished = run("dwt", precision="auto")
    line = "compare --methods dwt --pairs fonts-optdigits,usps-mnist --steps 4 --batch-size 8"
    status, output, _ = cli(f"{line} --seeds 2 --dry-run")
    assert (status, output.count("no data"), output.count("finished")) == (0, 2, 1)
    assert "4 runs, 3 to do" in output
    assert len(uda_bench.load_results()) == 1

    estimates = uda_bench.compare("dwt", "fonts-optdigits", seeds=2, dry_run=True, **SHORT_RUN)
    used = sum(path.stat().st_size for path in Path(finished.run_dir).rglob("*"))
    assert list(estimates.state) == ["finished", "new"]
    assert estimates.bytes[1] == pytest.approx(used, rel=0.3)
    assert estimates.seconds[1] > 0


def test_a_dry_run_knows_the_reruns_once_the_trials_are_finished():
    def list_states():
        return list(uda_bench.compare(**request, dry_run=True).state)

    request = {
        "methods": "entropy",
        "pairs": "fonts-optdigits",
        "trials": 2,
        "seeds": 1,
        **SHORT_RUN,
    }
    assert list_states() == ["new", "new", "after trials"]
    uda_bench.compare(**request)
    assert list_states() == ["finished"] * 3


def test_a_name_that_no_row_of_a_file_has_is_an_error():
    with pytest.raises(UserError, match=r"No row of .* has dwt"):
        api.create_sweep_runner("french2018-table1", methods="se,dwt")


def test_an_edited_ranking_rule_retrains_its_trials():
    def select_trial(sign):
        Path("rule.py").write_text(
            "import uda_bench\n"
            "@uda_bench.register_validator('mine')\n"
            f"def mine(evidence): return {sign} * evidence.target_probabilities.max(1).mean()"
        )
        keywords = {"plugins": "rule.py", "rank_by": "mine", "trials": 2, "seeds": 1}
        return uda_bench.compare("entropy", "fonts-optdigits", **keywords, **SHORT_RUN).trial[0]

    assert {select_trial(1), select_trial(-1)} == {0, 1}


def test_predicting_needs_no_plugin_that_only_scored_the_run():
    @uda_bench.register_validator("mine")
    def score_constant(evidence):
        return 0.0

    keywords = {"select": "mine", "rank_by": "mine", "seeds": 1}
    [directory] = uda_bench.compare(
        "source-only", "fonts-optdigits", **keywords, **SHORT_RUN
    ).run_dir
    VALIDATORS.unregister_module(__name__)
    assert len(uda_bench.predict(directory, np.zeros((2, 8, 8), np.uint8))) == 2


def test_a_rerun_that_exists_without_a_search_is_not_trained_again(run):
    plain = run("source-only", precision="auto")
    [rerun] = uda_bench.compare(
        "source-only", "fonts-optdigits", trials=2, seeds=1, **SHORT_RUN
    ).iloc
    assert (rerun.train_seconds, rerun.trial) == (plain.train_seconds, 0)
    assert uda_bench.evaluate(rerun.run_dir) == plain.accuracy


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({"gpus": 0}, ("cpu", 0)),
        ({"gpus": 2}, ("cuda", 2)),
        ({"device": "cuda:0"}, ("cuda:0", 1)),
        ({"slurm": {"gres": "gpu:a100:1"}}, ("cuda", 0)),
    ],
)
def test_a_job_trains_on_the_requested_gpu(keywords, expected):
    config = ExecutorConfig.from_options("slurm", precision="float32", **keywords)
    assert (config.device, config.resources.gpus) == expected
