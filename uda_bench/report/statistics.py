"""Compare accuracies paired by seed. A seed gives all methods the same data and initialization."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

SIGNIFICANCE_LEVEL = 0.05

type AccuracyBySeed = Mapping[int, float]


class Difference(NamedTuple):
    """A mean difference over shared seeds. With one seed, `interval` and `p_value` are None."""

    mean: float
    seed_count: int
    interval: tuple[float, float] | None = None
    p_value: float | None = None


def compute_sample_deviation(values: Sequence[float]) -> float | None:
    """Return the sample standard deviation, or None for fewer than two values."""
    if len(values) < 2:
        return None
    mean = math.fsum(values) / len(values)
    return math.sqrt(math.fsum((value - mean) ** 2 for value in values) / (len(values) - 1))


def compute_paired_difference(
    accuracies: AccuracyBySeed, reference: AccuracyBySeed
) -> Difference | None:
    """Return `accuracies` minus `reference`, with the 95% interval and two-sided paired t-test."""
    differences = [accuracies[seed] - reference[seed] for seed in accuracies if seed in reference]
    if not differences:
        return None
    count, deviation = len(differences), compute_sample_deviation(differences)
    mean = math.fsum(differences) / count
    if deviation is None:
        return Difference(mean, count)
    from scipy.special import stdtr, stdtrit  # scipy.stats takes a second to import.

    standard_error = deviation / math.sqrt(count)
    margin = standard_error * float(stdtrit(count - 1, 1 - SIGNIFICANCE_LEVEL / 2))
    if standard_error:
        p_value = 2 * float(stdtr(count - 1, -abs(mean) / standard_error))
    else:
        p_value = float(mean == 0)
    return Difference(mean, count, (mean - margin, mean + margin), p_value)


def apply_benjamini_hochberg(p_values: Sequence[float]) -> list[bool]:
    """Return which hypotheses are rejected at a false discovery rate of `SIGNIFICANCE_LEVEL`.

    With three seeds and twenty rows, a family-wise correction would reject almost none.
    """
    threshold = max(
        (
            p_value
            for rank, p_value in enumerate(sorted(p_values), 1)
            if p_value <= SIGNIFICANCE_LEVEL * rank / len(p_values)
        ),
        default=-1,
    )
    return [p_value <= threshold for p_value in p_values]


def find_best_rows(rows: Sequence[AccuracyBySeed]) -> list[bool]:
    """Return a mask of the rows that have the highest mean or are not significantly below it.

    A lower row that shares fewer than two seeds with the best cannot be tested, and is False.
    """
    means = [math.fsum(row.values()) / len(row) for row in rows]
    best_mask = [mean == max(means) for mean in means]
    best_row = rows[best_mask.index(True)]
    p_values = {}
    for index, row in enumerate(rows):
        difference = None if best_mask[index] else compute_paired_difference(row, best_row)
        if difference and difference.p_value is not None:
            p_values[index] = difference.p_value
    rejections = apply_benjamini_hochberg(list(p_values.values()))
    for index, is_rejected in zip(p_values, rejections, strict=True):
        best_mask[index] = not is_rejected
    return best_mask


def compute_gap_closed(
    accuracies: AccuracyBySeed, baseline: AccuracyBySeed, upper_bound: AccuracyBySeed
) -> float | None:
    """Return the gain over `baseline` as a fraction of `upper_bound`'s, over shared seeds."""
    seeds = [seed for seed in accuracies if seed in baseline and seed in upper_bound]
    gap = math.fsum(upper_bound[seed] - baseline[seed] for seed in seeds)
    return math.fsum(accuracies[seed] - baseline[seed] for seed in seeds) / gap if gap > 0 else None
