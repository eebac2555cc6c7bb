"""Glob patterns in place of pair names: in sweeps, tables and `data get`."""

import csv
import io
from pathlib import Path

import pytest

import uda_bench
from tests.support.records import create_record, save_records
from uda_bench import UserError, api
from uda_bench.data.catalog import resolve_dataset_names

AMAZON_PAIRS = ["office31-amazon-dslr", "office31-amazon-webcam"]
PLUGIN_TEXT = """
from uda_bench import Pair, register_pair

for name in ("scanner-b", "scanner-a"):
    register_pair(name)(lambda store: Pair(store.load("optdigits"), store.load("optdigits")))
"""
SWEEP_TEXT = """
pairs = "mnist-u*"

[[rows]]
methods = "se"
pairs = ["usps-s*", "usps-mnist"]

[[rows]]
methods = "dwt"
pairs = "svhn-mnist*"

[[rows]]
methods = "mcc"
"""


def list_cells(*arguments, **keywords):
    configs = api.create_sweep_runner(*arguments, seeds=1, **keywords).configs
    return [(config.method, config.pair) for config in configs]


def list_table_pairs(pairs):
    rows = csv.DictReader(io.StringIO(uda_bench.table(format="csv", pairs=pairs)))
    return [row["pair"] for row in rows]


@pytest.mark.parametrize(
    ("pairs", "expected"),
    [
        ("office31-amazon-*", AMAZON_PAIRS),
        ("usps-s*", ["usps-svhn", "usps-syndigits"]),
        ("[sm]*t-usps,?????-stl", ["mnist-usps", "cifar-stl"]),
        (["office31-amazon-webcam", "office31-a*"], AMAZON_PAIRS[::-1]),
        ("*-optdigits", [f"{source}-optdigits" for source in
                         ("usps", "mnist", "svhn", "syndigits", "mnistm", "fonts")]),
    ],
)  # fmt: skip
def test_a_pattern_expands_in_registry_order_without_duplicates(pairs, expected):
    assert list_cells(methods="se", pairs=pairs) == [("se", pair) for pair in expected]


def test_a_pattern_matches_the_pairs_of_plugins():
    Path("scanners.py").write_text(PLUGIN_TEXT)
    Path("sweep.toml").write_text(
        'plugins = "scanners.py"\n[[rows]]\nmethods = "se"\npairs = "scanner-*"'
    )
    expected = [("se", "scanner-b"), ("se", "scanner-a")]
    assert list_cells("sweep.toml") == expected
    assert list_cells("sweep.toml", pairs="*-a") == expected[1:]
    assert list_cells(methods="se", pairs="scanner-?", plugins="scanners.py") == expected


def test_a_flag_filters_the_rows_of_a_file_when_either_has_a_pattern():
    Path("sweep.toml").write_text(SWEEP_TEXT)
    assert list_cells("sweep.toml") == [
        *(("se", f"usps-{target}") for target in ("svhn", "syndigits", "mnist")),
        *(("dwt", f"svhn-{target}") for target in ("mnist", "mnistm")),
        ("mcc", "mnist-usps"),
    ]
    assert list_cells("sweep.toml", pairs="usps-svhn") == [
        ("se", "usps-svhn"),
        ("mcc", "usps-svhn"),
    ]
    filtered_cells = list_cells("sweep.toml", methods="se,dwt", pairs="*-mnist")
    assert filtered_cells == [("se", "usps-mnist"), ("dwt", "svhn-mnist")]
    with pytest.raises(UserError, match=r"that is left has cifar-\*"):
        list_cells("sweep.toml", methods="se", pairs="usps-*,cifar-*")


def test_a_table_shows_the_matching_pairs_that_have_runs():
    pairs = ["usps-mnist", "office31-custom", *AMAZON_PAIRS[::-1]]
    save_records(*(create_record(pair=pair) for pair in pairs))
    assert list_table_pairs("office31-*") == [*AMAZON_PAIRS, "office31-custom"]
    assert list_table_pairs("*-webcam,u*") == [AMAZON_PAIRS[1], "usps-mnist"]
    with pytest.raises(UserError, match=r"'officehome-\*' matches no pair among the runs"):
        list_table_pairs("officehome-*")


def test_data_get_expands_patterns_of_pairs_and_datasets():
    expected = ["office31/amazon", "office31/dslr", "office31/webcam"]
    assert (
        resolve_dataset_names(["office31-*"]) == resolve_dataset_names(["office31/*"]) == expected
    )


@pytest.mark.parametrize("command", ["compare --methods se --pairs", "data get"])
def test_a_pattern_without_a_match_is_an_error(cli, command):
    status, _, errors = cli(command, "office-home-*")
    assert status != 0
    assert "The pattern 'office-home-*' matches no" in errors
    assert "officehome" in errors


def test_run_refuses_a_pattern_with_several_matches():
    with pytest.raises(UserError, match="use compare"):
        uda_bench.run("se", "usps-*")
