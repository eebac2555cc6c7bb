"""Selection of checkpoints and trials, and its independence of target labels."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import uda_bench
from tests.support.records import create_record, get_table_line, save_records
from uda_bench import Pair, Record, Split, register_pair, table
from uda_bench.plugins.registry import VALIDATORS
from uda_bench.runs.record import select_checkpoint
from uda_bench.selection.ranking import select_best_run
from uda_bench.testing.contract import create_toy_dataset

LABEL_FREE_RULES = [*VALIDATORS.all(), "ensv"]
SHORT_RUN = {"steps": 8, "batch_size": 8, "precision": "float32"}


def test_ensv_and_oracle_save_the_selected_weights(run):
    for rule in ("ensv", "oracle"):
        result = run("dwt", steps=12, select=rule)
        files = [Path(result.run_dir, f"predictions/step-{step}.npz") for step in (3, 6, 9, 12)]
        stored = np.array([np.load(file)["sample_probabilities"] for file in files], float)
        agreement = (stored.argmax(2) == stored.mean(0).argmax(1)).mean(1)
        assert [checkpoint.scores["ensv"] for checkpoint in result.checkpoints] == pytest.approx(
            agreement
        )
        accuracies = [checkpoint.target_train_accuracy for checkpoint in result.checkpoints]
        best = np.argmax(agreement if rule == "ensv" else accuracies)
        assert result.selected_step == 3 * (best + 1)
        assert uda_bench.evaluate(result.run_dir) == result.accuracy
        assert not list(Path(result.run_dir).glob("candidate*"))
    assert "oracle (uses target labels)" in table(select="oracle")


def test_permuted_target_labels_change_only_the_oracle_selection():
    source, target = create_toy_dataset("source", 0), create_toy_dataset("target", 1)
    splits = [Split(split.images, (split.labels + 1) % 3) for split in (target.train, target.test)]
    permuted = replace(target, train=splits[0], test=splits[1], fingerprint="")
    register_pair("true")(lambda store: Pair(source, target))
    register_pair("permuted")(lambda store: Pair(source, permuted))
    reruns = uda_bench.compare("dwt", "true,permuted", trials=4, seeds=1, **SHORT_RUN)
    assert reruns.weights_sha256.nunique() == 1

    def collect_selections(pair, rule):
        frame = uda_bench.load_results(trials=True).query("is_trial and pair == @pair")
        trials = [
            Record.from_directory(Path(directory))
            for directory in frame.sort_values("trial").run_dir
        ]
        run, checkpoint = select_best_run(trials, rule, rule)
        steps = [select_checkpoint(trial.checkpoints, rule).step for trial in trials]
        return select_best_run(trials, rule)[0].trial, run.trial, checkpoint.step, steps

    for rule in LABEL_FREE_RULES:
        assert collect_selections("true", rule) == collect_selections("permuted", rule), rule
    assert collect_selections("true", "oracle") != collect_selections("permuted", "oracle")


def test_trials_are_reselected_from_records_and_regret_is_computed():
    for trial, (accuracy, confidence) in enumerate([(90, 0.2), (70, 0.9), (85, 0.1)]):
        run = create_record(seed=10**6, trial=trial, accuracy=accuracy, options={"weight": trial})
        run.checkpoints[0].scores["confidence"] = 0
        run.checkpoints[0].target_train_accuracy = 50
        run.checkpoints[1].scores["confidence"] = confidence
        run.checkpoints[1].target_train_accuracy = accuracy + 1
        save_records(run)
    assert get_table_line("se", select="confidence") == "se 70.00 (1)"
    assert get_table_line("se", select="oracle") == "se 90.00 (1)"
    losses = json.loads(table(format="json", rules=True))
    assert {(entry["among"], entry["rule"]): entry["worst"] for entry in losses} == {
        ("trials", "last"): 0,
        ("trials", "confidence"): 20,
        ("checkpoints", "last"): 0,
        ("checkpoints", "confidence"): 0,
    }
