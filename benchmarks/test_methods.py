"""Time each method's step against only its forward and backward passes."""

from functools import partial

import pytest
import torch
from torch.utils._pytree import tree_leaves

from benchmarks.cases import DIGITS, Case
from uda_bench.plugins.registry import METHODS

# A step in the last stage that neither starts a round nor ends at a checkpoint.
TYPICAL_STEP = 1723


def record_passes(trainer):
    """Return [network, inputs, is_differentiated] for each forward call in one step."""
    calls, method = [], trainer.method

    def record_call(module, inputs, output):
        call = [module, inputs, False]
        calls.append(call)
        for tensor in tree_leaves(output):
            if tensor.requires_grad:
                tensor.register_hook(lambda _: call.__setitem__(2, True))

    networks = [child for child in method.children() if [*child.parameters()]]
    hooks = [network.register_forward_hook(record_call) for network in networks]
    trainer.run_step()
    for hook in hooks:
        hook.remove()
    return calls


def replay_passes(calls):
    for network, (x, *arguments), is_differentiated in calls:
        with torch.set_grad_enabled(is_differentiated):
            output = network(x.detach().requires_grad_(x.requires_grad), *arguments)
        if is_differentiated:
            last_output = tree_leaves(output)[-1]
            last_output.backward(torch.ones_like(last_output))
            network.zero_grad()


@pytest.mark.parametrize("part", ["step", "passes"])
@pytest.mark.parametrize("method", sorted(METHODS.all()))
def test_method(benchmark, method, part):
    benchmark.group = method
    trainer = Case(method, DIGITS, "compact", "strong", 32, protocol="quick").create_trainer()

    def run_step():
        trainer.step = TYPICAL_STEP
        trainer.run_step()

    run_step()
    benchmark(run_step if part == "step" else partial(replay_passes, record_passes(trainer)))
