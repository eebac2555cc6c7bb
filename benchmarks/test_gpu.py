"""Time the cases of test_steps.py on a GPU, in runs of steps so that kernel launches overlap."""

import pytest
import torch

from benchmarks.cases import CASES
from uda_bench.training.device import use_deterministic_kernels

STEP_COUNT = 20


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("implementation", ["plain", "float32", "bfloat16"])
@pytest.mark.parametrize("case", CASES)
def test_gpu_steps(benchmark, case, implementation):
    benchmark.group = f"{case} on a GPU"
    benchmark.extra_info.update(
        setting=str(CASES[case]), steps=STEP_COUNT, gpu=torch.cuda.get_device_name()
    )
    device, is_plain = torch.device("cuda:0"), implementation == "plain"
    run_step = (
        CASES[case].create_plain_step(device)
        if is_plain
        else CASES[case].create_trainer(implementation, device).run_step
    )

    def run_steps():
        for _ in range(STEP_COUNT):
            run_step()
        torch.cuda.synchronize()

    # The plain step keeps torch's defaults, under which convolutions may round to TF32.
    with device if is_plain else use_deterministic_kernels(device):
        benchmark.pedantic(run_steps, rounds=5, warmup_rounds=1)
