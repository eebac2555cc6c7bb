"""The published figures for the photo benchmarks."""

from statistics import fmean

import pytest

from tests.support.records import create_record, get_table_line, save_records
from uda_bench import table
from uda_bench.plugins.registry import METHODS, PAIRS
from uda_bench.report.published import load_published_results

SOURCES = load_published_results()
TLLIB_RESNET_50 = "published (ResNet-50, selected on target labels) [1]"


def test_the_mean_of_each_row_matches_its_cells():
    tables = [table for source in SOURCES.values() for table in source.get("tables", [])]
    rows = [row for table in tables if len(table["pairs"]) > 1 for row in table["rows"].values()]
    assert len(rows) > 30
    for row in rows:
        # The cells and the mean are each rounded to one decimal.
        assert fmean(row["accuracy"]) == pytest.approx(row["mean"], abs=0.1), row


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_rows_use_registered_names_and_photo_rows_state_their_setup(source):
    for row in source["rows"]:
        assert row["method"] in METHODS.all()
        assert row["accuracy"].keys() <= PAIRS.all().keys()
        if any(pair.startswith(("office", "visda", "domainnet")) for pair in row["accuracy"]):
            assert row["backbone"]
            assert source["selection"] in ("target-labels", "label-free", "last", "unknown")


def test_one_row_spans_the_benchmarks_that_share_a_backbone():
    pairs = "office31-amazon-webcam", "officehome-real-clipart", "domainnet-sketch-painting"
    save_records(*(create_record("mcc", pair) for pair in pairs))
    line = get_table_line(f"mcc, {TLLIB_RESNET_50}", published=True)
    assert line.endswith("94.10 61.40 not reported n/a")
    label = "mcc, published (ResNet-101, selected on target labels) [1]"
    assert get_table_line(label, published=True).endswith("not reported not reported 46.30 n/a")


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        (f"source-only, {TLLIB_RESNET_50}", "41.10"),
        ("source-only, published (ViT-B/16, selected on target labels) [1]", "52.40"),
        ("source-only, published (frozen DINOv2 ViT-L/14, last checkpoint) [2]", "72.00"),
        ("dwt-mec, published (ResNet-50, selection unknown) [3]", "50.30"),
    ],
)
def test_a_label_states_the_backbone_and_the_checkpoint_selection(label, expected):
    pair = "officehome-art-clipart"
    save_records(create_record("source-only", pair), create_record("dwt-mec", pair))
    assert get_table_line(label, published=True) == f"{label} {expected}"
    assert label in table(format="csv", published=True)
