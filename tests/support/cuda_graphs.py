"""The cases and the eager reference for tests of CUDA graph replay."""

from uda_bench.plugins.registry import METHODS
from uda_bench.training.step_runners import CUDAGraphStepRunner

REPLAYABLE_METHODS = [name for name, plugin in METHODS.all().items() if plugin.factory.replayable]
OPTIMIZER_SETTINGS = [
    {"optimiser": "adamw", "weight_decay": 0.1, "schedule": "cosine", "warmup": 0.25},
    {"optimiser": "sgd", "nesterov": True, "schedule": "inverse-decay"},
    {"optimiser": "adam", "max_gradient_norm": 0.1},
]


class WarmupOnlyStepRunner(CUDAGraphStepRunner):
    """Uses the same static inputs as a replay, but runs every step eagerly."""

    def run(self, step, step_function):
        self._run_count, self._static_inputs = 0, []
        return super().run(step, step_function)
