"""Time complete training steps: sampling, augmentation, passes, update and logging."""

import pytest
import torch

from benchmarks.cases import CASES
from benchmarks.worker import start_step_worker
from uda_bench import keep_freed_memory
from uda_bench.training.device import CPU, select_precision

PRECISIONS = sorted({"float32", select_precision("auto", CPU)})


def create_step(case, implementation):
    if implementation == "plain":
        return CASES[case].create_plain_step()
    keep_freed_memory()  # As the command line does.
    return CASES[case].create_trainer(implementation).run_step


@pytest.mark.parametrize("implementation", ["plain", *PRECISIONS])
@pytest.mark.parametrize("case", CASES)
def test_step(benchmark, case, implementation):
    benchmark.group, benchmark.extra_info["setting"] = case, str(CASES[case])
    with start_step_worker(create_step, case, implementation) as step:
        benchmark.pedantic(step, rounds=5 if "signs" in case else 15)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_matmul(benchmark, precision):
    """Measure peak arithmetic throughput, which is an upper bound for every layer."""
    matrix = torch.randn(2048, 2048).to(getattr(torch, precision))
    benchmark.extra_info["gflop"] = 2 * len(matrix) ** 3 / 1e9
    benchmark(torch.mm, matrix, matrix)
