"""Graph replay on the CPU, with a fake CUDA graph that repeats operators but no Python code."""

from contextlib import nullcontext
from unittest.mock import Mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.support.cuda_graphs import OPTIMIZER_SETTINGS, REPLAYABLE_METHODS, WarmupOnlyStepRunner
from tests.support.sam import register_documented_sam
from tests.support.training import create_trainer, train_to_end
from uda_bench import (
    Domain,
    Method,
    Scheme,
    register_augmentation,
    register_method,
    register_optimizer,
)
from uda_bench.augment import Noise, PixelTransform
from uda_bench.plugins.registry import AUGMENTATIONS, METHODS
from uda_bench.training import trainer as trainer_module
from uda_bench.training.checkpoint_files import serialize_tensors
from uda_bench.training.step_runners import CUDAGraphStepRunner, can_capture_graph

GPU = torch.device("cuda")


class FakeGraph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.replay_count = [], 0

    def register_generator_state(self, generator):
        pass

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        assert torch.Tag.data_dependent_output not in operator.tags, f"{operator} synchronizes"
        result = operator(*arguments, **keywords)
        if not operator.is_view and torch.Tag.inplace_view not in operator.tags:
            self.calls.append((operator, arguments, keywords, tree_leaves(result)))
        return result

    @torch.no_grad()
    def replay(self):
        self.replay_count += 1
        if self.replay_count > 1:  # Unlike a real capture, this one has already run the step.
            for operator, arguments, keywords, outputs in self.calls:
                values = tree_leaves(operator(*arguments, **keywords))
                for output, value in zip(outputs, values, strict=True):
                    if isinstance(output, torch.Tensor) and output is not value:
                        output.data.copy_(value)


@pytest.fixture
def fake_cuda(monkeypatch):
    for name, fake in {
        "CUDAGraph": FakeGraph,
        "graph": lambda graph, stream: graph,
        "Stream": lambda device: Mock(),
        "current_stream": Mock,
        "device": nullcontext,
        "stream": nullcontext,
    }.items():
        monkeypatch.setattr(torch.cuda, name, fake)
    monkeypatch.setattr(trainer_module, "can_capture_graph", lambda *_: True)


@pytest.fixture
def replay_matches_eager(fake_cuda, monkeypatch):
    def replay_matches_eager(method, **settings):
        states = []
        for runner_class in (CUDAGraphStepRunner, WarmupOnlyStepRunner):
            monkeypatch.setattr(trainer_module, "CUDAGraphStepRunner", runner_class)
            trainer = train_to_end(create_trainer(method, **settings))
            states.append(serialize_tensors(trainer.state_dict()))
        return states[0] == states[1]

    return replay_matches_eager


@pytest.mark.parametrize("method", REPLAYABLE_METHODS)
def test_graph_replay_matches_eager(replay_matches_eager, method):
    assert replay_matches_eager(method)


@pytest.mark.parametrize("settings", OPTIMIZER_SETTINGS)
def test_graph_replay_of_optimizer_matches_eager(replay_matches_eager, settings):
    assert replay_matches_eager("se", **settings)


def test_graph_replay_of_manual_gradients_matches_eager(replay_matches_eager):
    assert replay_matches_eager(register_documented_sam())


@pytest.mark.parametrize("augment", ["street", "competition", "pixels"])
def test_graph_replay_samples_new_crops_and_views(replay_matches_eager, augment):
    register_augmentation("pixels")(lambda pair: Scheme([PixelTransform(Noise())]))
    assert replay_matches_eager("se", augment=augment, margin=2)


def test_fake_graph_detects_python_state(replay_matches_eager):
    @register_method("counting")
    class Counting(Method):
        replayable, call_count = True, 0

        def losses(self, batch):
            self.call_count += 1
            logits = self.network(batch.source(), Domain.SOURCE).logits
            return {"loss": logits.mean() * self.call_count}

    assert not replay_matches_eager("counting")


@pytest.mark.parametrize(("optimizer", "expected"), [("sgd", True), ("plugin", False)])
def test_plugin_optimizer_is_not_captured(fake_cuda, optimizer, expected):
    register_optimizer("plugin")(lambda group: torch.optim.SGD(group.parameters))
    trainer = create_trainer("se", optimiser=optimizer)
    trainer.run_step()
    assert isinstance(trainer._step_runner, CUDAGraphStepRunner) == expected


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("", [True, False]), ("1", [True, True]), ("On", [True, True]), ("0", [False, False])],
)
def test_plugin_method_is_captured_only_on_request(monkeypatch, mode, expected):
    @register_method("copy")
    class Copy(METHODS["se"].factory):
        replayable = True

    monkeypatch.setenv("UDA_BENCH_CUDA_GRAPHS", mode)
    trainers = create_trainer("se"), create_trainer("copy")
    actual = [can_capture_graph(trainer.method, trainer.scheme, GPU) for trainer in trainers]
    assert actual == expected


@pytest.mark.parametrize("augment", AUGMENTATIONS.all())
def test_every_built_in_augmentation_is_captured(monkeypatch, augment):
    monkeypatch.delenv("UDA_BENCH_CUDA_GRAPHS", raising=False)
    trainer = create_trainer("se", augment=augment)
    assert can_capture_graph(trainer.method, trainer.scheme, GPU)


def test_unknown_layer_or_transform_prevents_capture(monkeypatch):
    def keep_images(images, generator):
        return images

    trainer = create_trainer("se")
    method, scheme = trainer.method, trainer.scheme
    monkeypatch.setenv("UDA_BENCH_CUDA_GRAPHS", "1")
    assert can_capture_graph(method, scheme, GPU)
    assert not can_capture_graph(method, scheme, trainer.device)
    assert not can_capture_graph(create_trainer("att").method, scheme, GPU)
    assert not can_capture_graph(method, Scheme([keep_images]), GPU)
    assert not can_capture_graph(method, Scheme([PixelTransform(keep_images)]), GPU)
    method.network.encoder.append(type("PluginLayer", (torch.nn.ReLU,), {})())
    assert not can_capture_graph(method, scheme, GPU)
