"""Select among checkpoints and among runs by their recorded scores."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from uda_bench.config.rules import ENSV
from uda_bench.runs.predictions import load_predictions
from uda_bench.runs.record import EvaluationResult, Record, select_checkpoint
from uda_bench.utils.errors import UserError

# Ranks trials, and methods on an unlabeled target. docs/selection.md has the measurements.
DEFAULT_RANKING_RULE = "im"


class MissingPredictionsError(UserError):
    """A run directory lacks the prediction files that a rule reads."""


class ScoredRun(NamedTuple):
    run: Record
    checkpoint: EvaluationResult
    score: float


def resolve_ranking_rule(rank_by: str | None, select: str | None) -> str:
    """Return `rank_by`, else `select` unless it is "last", which ranks no run, else the default."""
    return rank_by or (select if select and select != "last" else DEFAULT_RANKING_RULE)


def compute_ensemble_agreement(
    candidates: Sequence[tuple[Record, EvaluationResult]],
) -> list[float]:
    """Return each candidate's agreement with the mean prediction of all candidates (EnsV).

    Only one candidate's probabilities are in memory at a time.
    """
    if not candidates:
        return []
    probability_sum, candidate_predictions = np.zeros(()), []
    for run, checkpoint in candidates:
        probabilities = _load_target_probabilities(run, checkpoint).astype(np.float32)
        probability_sum = probability_sum + probabilities
        candidate_predictions.append(probabilities.argmax(1))
    return (np.array(candidate_predictions) == probability_sum.argmax(1)).mean(1).tolist()


def score_runs(
    runs: Sequence[Record], rule: str, checkpoint_rule: str | None = None
) -> list[ScoredRun]:
    """Score each finished run by `rule`, at the checkpoint that `checkpoint_rule` selects."""
    candidates = [
        (run, checkpoint)
        for run in runs
        if run.status == "finished"
        and (
            checkpoint := select_checkpoint(run.checkpoints, checkpoint_rule or run.settings.select)
        )
    ]
    scores: Sequence[float | None] = [checkpoint.get_score(rule) for _, checkpoint in candidates]
    if rule == ENSV:
        scores = compute_ensemble_agreement(candidates)
    elif rule == "last":  # A later step does not imply a better run.
        scores = [0] * len(candidates)
    return [
        ScoredRun(run, checkpoint, -math.inf if score is None else score)
        for (run, checkpoint), score in zip(candidates, scores, strict=True)
        if rule == ENSV or checkpoint.has_score(rule)
    ]


def select_best_run(
    runs: Sequence[Record], rule: str, checkpoint_rule: str | None = None
) -> tuple[Record, EvaluationResult] | None:
    """Return the highest-scoring run and its checkpoint. The earliest trial wins a tie."""
    scored_runs = score_runs(sorted(runs, key=lambda run: run.trial or 0), rule, checkpoint_rule)
    best = max(scored_runs, key=lambda scored_run: scored_run.score, default=None)
    return (best.run, best.checkpoint) if best else None


def _load_target_probabilities(run: Record, checkpoint: EvaluationResult) -> NDArray[np.floating]:
    if not (arrays := load_predictions(run.run_dir, checkpoint.step, "sample_probabilities")):
        raise MissingPredictionsError(
            f"{ENSV} compares runs' predictions, and {run.run_dir} has none "
            f"for step {checkpoint.step}."
        )
    return arrays[0]
