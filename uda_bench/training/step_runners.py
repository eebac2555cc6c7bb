"""Run a training step eagerly, or replay it as a CUDA graph.

A small network's step is hundreds of tiny kernels, and launching them takes far longer than
running them. A graph launches them all at once. Every value that varies between steps must
therefore be an input of the runner.
"""

import gc
from collections.abc import Callable
from typing import Any

import torch
from torch import Generator, Tensor

from uda_bench.augment import PixelTransform, Scheme
from uda_bench.nn import Domain, Network
from uda_bench.plugins.method import Method
from uda_bench.training.device import get_cuda_graph_mode


class EagerStepRunner:
    """Runs a step, and provides its inputs. Each input is a function of the step index."""

    def __init__(self, device: torch.device, step: int = 0) -> None:
        self._device, self._step = device, step

    def run[T](self, step: int, step_function: Callable[[], T]) -> T:
        self._step = step
        return step_function()

    def get_tensor(self, compute: Callable[[int], Tensor]) -> Tensor:
        return compute(self._step)

    def get_scalar(self, compute: Callable[[int], float]) -> float | Tensor:
        return compute(self._step)

    def get_generator(self, compute_seed: Callable[[int], int]) -> Generator:
        return Generator(self._device).manual_seed(compute_seed(self._step))


class CUDAGraphStepRunner(EagerStepRunner):
    """Runs the first step eagerly as a warmup, captures the second, and replays it afterwards.

    Before each replay, it copies the step's values into the static inputs.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._stream = torch.cuda.Stream(device)
        self._graph = torch.cuda.CUDAGraph()
        self._static_inputs: list[tuple[Any, Callable[[Any], object]]] = []
        self._next_input_index = self._run_count = 0
        self._result: Any = None

    def run[T](self, step: int, step_function: Callable[[], T]) -> T:
        self._step, self._next_input_index = step, 0
        with torch.cuda.device(self._device):
            for static_input, update_input in self._static_inputs:
                update_input(static_input)
            if self._run_count == 0:
                self._run_warmup_step(step_function)
            else:
                if self._run_count == 1:
                    self._capture_graph(step_function)
                self._graph.replay()
        self._run_count += 1
        return self._result

    def get_tensor(self, compute: Callable[[int], Tensor]) -> Tensor:
        return self._get_static_input(
            lambda: compute(self._step).clone(), lambda tensor: tensor.copy_(compute(self._step))
        )

    def get_scalar(self, compute: Callable[[int], float]) -> Tensor:
        return self._get_static_input(
            lambda: torch.full((), float(compute(self._step)), device=self._device),
            lambda scalar: scalar.fill_(compute(self._step)),
        )

    def get_generator(self, compute_seed: Callable[[int], int]) -> Generator:
        return self._get_static_input(
            lambda: EagerStepRunner.get_generator(self, compute_seed),
            lambda generator: generator.manual_seed(compute_seed(self._step)),
        )

    def _get_static_input[T](
        self, create_input: Callable[[], T], update_input: Callable[[T], object]
    ) -> T:
        """Return the next input. The warmup creates them, and the capture asks in that order."""
        if self._run_count == 0:
            self._static_inputs.append((create_input(), update_input))
        self._next_input_index += 1
        return self._static_inputs[self._next_input_index - 1][0]

    def _run_warmup_step(self, step_function: Callable[[], object]) -> None:
        """Run a real step, which allocates the state and fills the caches before the capture."""
        current_stream = torch.cuda.current_stream()
        self._stream.wait_stream(current_stream)
        with torch.cuda.stream(self._stream):
            self._result = step_function()
        current_stream.wait_stream(self._stream)

    def _capture_graph(self, step_function: Callable[[], object]) -> None:
        for static_input, _ in self._static_inputs:
            if isinstance(static_input, Generator):
                self._graph.register_generator_state(static_input)
        gc.collect()  # Freeing an earlier run's graph during the capture would invalidate it.
        with torch.cuda.graph(self._graph, stream=self._stream):
            self._result = step_function()


def can_capture_graph(method: Method, scheme: Scheme, device: torch.device) -> bool:
    """Return whether the steps of `method` may be replayed as a CUDA graph.

    `method.replayable` covers only the method's own module. A layer or a transform from another
    plugin might branch in Python.
    """
    networks = (module for module in method.modules() if isinstance(module, Network))
    components: list[object] = [layer for network in networks for layer in network.modules()]
    components += [
        transform.transform if isinstance(transform, PixelTransform) else transform
        for domain in Domain
        for weak in (False, True)
        for transform in scheme.transforms(domain, weak)
    ]
    method_module = type(method).__module__
    safe_prefixes = "torch.nn.", "uda_bench.nn.", "uda_bench.augment.", method_module
    are_components_safe = all(
        getattr(component, "__module__", "").startswith(safe_prefixes) for component in components
    )
    # An edited copy of a built-in method may keep `replayable` although it no longer holds.
    is_built_in = method_module.startswith("uda_bench.methods.")
    is_enabled = {"all": True, "built-in": is_built_in, "none": False}[get_cuda_graph_mode()]
    return device.type == "cuda" and is_enabled and method.replayable and are_components_safe
