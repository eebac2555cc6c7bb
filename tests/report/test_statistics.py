"""Paired statistics against SciPy, and their use in tables."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tests.support.records import create_record, get_table_line, save_records
from uda_bench import table
from uda_bench.report.statistics import (
    apply_benjamini_hochberg,
    compute_paired_difference,
    find_best_rows,
)

ACCURACIES = st.integers(0, 10_000).map(lambda hundredths: hundredths / 100)


@given(
    st.lists(
        st.tuples(ACCURACIES, ACCURACIES),
        min_size=2,
        max_size=8,
        unique_by=lambda pair: round(pair[0] - pair[1]),
    )
)
def test_paired_difference_matches_scipy(pairs):
    accuracies, reference = zip(*pairs, strict=True)
    result = compute_paired_difference(
        dict(enumerate(accuracies)) | {99: 0}, dict(enumerate(reference))
    )
    expected = stats.ttest_rel(accuracies, reference)
    assert result.p_value == pytest.approx(expected.pvalue)
    assert result.interval == pytest.approx(tuple(expected.confidence_interval()), abs=1e-8)


@given(st.lists(st.integers(0, 999).map(lambda n: (n + 0.5) / 9973), min_size=1, max_size=8))
def test_benjamini_hochberg_matches_scipy(p_values):
    assert (
        apply_benjamini_hochberg(p_values)
        == (stats.false_discovery_control(p_values) <= 0.05).tolist()
    )


def test_best_rows_are_corrected_for_multiple_comparisons():
    best, runner_up = {0: 90, 1: 91, 2: 92}, {0: 89, 1: 89.5, 2: 90}
    assert 0.025 < stats.ttest_rel([*best.values()], [*runner_up.values()]).pvalue < 0.05
    assert find_best_rows([best, runner_up]) == [True, False]
    assert find_best_rows([runner_up, best, {0: 95, 1: 80, 2: 90}, {0: 90}]) == [
        True,
        True,
        True,
        False,
    ]


def save_seeds(method, *accuracies, **changes):
    save_records(
        *(
            create_record(method, seed=seed, accuracy=accuracy, **changes)
            for seed, accuracy in enumerate(accuracies)
        )
    )


def test_table_shows_gains_closed_gap_best_rows_and_rows_below_the_baseline():
    save_seeds("source-only", 80, 82, 84)
    save_seeds("target-only", 98, 99, 100)
    save_seeds("bad", 70, 72, 75)
    save_seeds("se", 90, 93, 96)
    save_seeds("dwt", 94, 90, 92)
    assert get_table_line("se") == "se 93.00 ± 3.00 (3) +11.00 [8.52, 13.48] 65%"
    assert get_table_line("bad").startswith("bad ↓ 72.33")
    entries = json.loads(table(format="json"))
    assert [entry["method"] for entry in entries if entry["best"]] == ["se", "dwt"]
    assert "**93.00 ± 3.00 (3)**" in table(format="markdown")
    assert r"\textbf{93.00 $\pm$ 3.00 (3)}" in table(format="latex")
    assert "+1.00 [" in get_table_line("se", against="dwt")
    for statement in ("quick v1", "Checkpoint: last", "Tuning: no trials", "Data: d (000000)"):
        assert statement in table()


def test_gains_use_a_baseline_that_is_filtered_out(cli):
    save_seeds("source-only", 80)
    save_seeds("se", 90)
    save_seeds("dwt", 95)
    save_seeds("se", 1, pair="other")

    def get_gains(options):
        entries = json.loads(cli(f"table --format json {options}")[1])
        return [(entry["method"], entry["gain"]) for entry in entries]

    assert get_gains("--pairs usps-mnist --methods dwt,se") == [("dwt", 15), ("se", 10)]
    assert [method for method, _ in get_gains("--pairs usps-mnist --sort accuracy")] == [
        "dwt",
        "se",
        "source-only",
    ]
    assert "Did you mean dwt" in cli("table --against dwtt")[2]
