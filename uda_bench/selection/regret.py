"""Compute the accuracy that each selection rule loses against the oracle."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from uda_bench.config.rules import ENSV, ORACLE
from uda_bench.runs.grouping import group_trials
from uda_bench.runs.record import EvaluationResult, Record, select_checkpoint
from uda_bench.selection.ranking import MissingPredictionsError, select_best_run


class Regret(NamedTuple):
    """The oracle's accuracy minus a rule's, in percentage points.

    The oracle selects on target training labels, so `test` can be negative.
    """

    among: Literal["trials", "checkpoints"]
    run: Record  # Any one of the candidate runs.
    rule: str
    test: float
    train: float


def compute_regrets(records: Sequence[Record]) -> Iterator[Regret]:
    """Yield each rule's regret in selecting each search's trial and each run's checkpoint."""
    runs = [run for run in records if run.accuracy is not None and not run.uses_target_labels]
    for trials in group_trials(runs):
        if len(trials) > 1 and (oracle_trial := select_best_run(trials, ORACLE)):
            for rule in dict.fromkeys([*trials[0].checkpoints[-1].scores, ENSV]):
                try:
                    selected_trial = select_best_run(trials, rule)
                except MissingPredictionsError:
                    continue
                if selected_trial:
                    gaps = _compute_accuracy_gaps(selected_trial[1], oracle_trial[1])
                    yield Regret("trials", trials[0], rule, *gaps)
    for run in runs:
        if len(run.checkpoints) > 1 and (oracle := select_checkpoint(run.checkpoints, ORACLE)):
            for rule in run.checkpoints[-1].scores:
                gaps = _compute_accuracy_gaps(select_checkpoint(run.checkpoints, rule), oracle)
                yield Regret("checkpoints", run, rule, *gaps)


def _compute_accuracy_gaps(
    selected: EvaluationResult | None, oracle: EvaluationResult
) -> tuple[float, float]:
    """Return the gaps on the target's test split and on its training sample."""
    assert selected
    test_gap = (oracle.accuracy or 0) - (selected.accuracy or 0)
    return test_gap, (oracle.target_train_accuracy or 0) - (selected.target_train_accuracy or 0)
