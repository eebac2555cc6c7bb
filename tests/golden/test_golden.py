"""A built-in algorithm cannot change without a new version."""

import json

import pytest

from tests.golden.cases import CASES, compute_source_digests, find_changed_values, load_golden_cases
from uda_bench.runs.identity import VERIFIED_DIGESTS_FILE

GOLDEN = load_golden_cases()


@pytest.mark.parametrize("name", CASES)
def test_component_matches_its_golden_values(name):
    versions, measure = CASES[name]
    assert GOLDEN.get(name, {}).get("versions") == versions, "Run `make golden` for a new version."
    changed = find_changed_values(name, measure(), GOLDEN[name]["values"])
    assert not changed, f"{name} changed. Increment its version, then run `make golden`."


def test_verified_digests_match_the_source():
    expected = json.loads(VERIFIED_DIGESTS_FILE.read_bytes())
    assert compute_source_digests() == expected, "Training code was edited. Run `make golden`."


@pytest.mark.parametrize(("method", "uses_the_loss"), [("dwt-mec", True), ("dwt", False)])
def test_a_two_percent_change_to_a_loss_is_detected(method, uses_the_loss, monkeypatch):
    from uda_bench.methods import dwt

    loss = dwt.min_entropy_consensus
    monkeypatch.setattr(dwt, "min_entropy_consensus", lambda *logits: 1.02 * loss(*logits))
    name = f"method {method}"
    changed = find_changed_values(name, CASES[name][1](), GOLDEN[name]["values"])
    assert bool(changed) == uses_the_loss
