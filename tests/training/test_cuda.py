"""A GPU is deterministic and matches the CPU, and graph replay changes no result."""

import pytest
import torch

import uda_bench
from tests.support.cuda_graphs import OPTIMIZER_SETTINGS, REPLAYABLE_METHODS, WarmupOnlyStepRunner
from tests.support.pretrained import create_pretrained_weights
from tests.support.sam import register_documented_sam
from tests.support.training import create_trainer, serialize_weights, train_to_end
from uda_bench.nn import DomainWhitening
from uda_bench.plugins.registry import METHODS
from uda_bench.training import trainer as trainer_module
from uda_bench.training.checkpoint_files import serialize_tensors
from uda_bench.training.device import use_deterministic_kernels
from uda_bench.training.step_runners import CUDAGraphStepRunner
from uda_bench.training.trainer import Trainer

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"),
]
GPU = torch.device("cuda:0")


@pytest.fixture(autouse=True)
def default_graph_mode(monkeypatch):
    monkeypatch.delenv("UDA_BENCH_CUDA_GRAPHS", raising=False)


def create_gpu_trainer(method, **settings):
    trainer = create_trainer(method, **settings)
    return Trainer(trainer.config, trainer.pair, GPU)


def compute_final_state(trainer):
    with use_deterministic_kernels(GPU):
        return serialize_tensors(train_to_end(trainer).state_dict())


def assert_replay_matches_eager(monkeypatch, method, **settings):
    trainer = create_gpu_trainer(method, **settings)
    actual = compute_final_state(trainer)
    assert isinstance(trainer._step_runner, CUDAGraphStepRunner)
    assert trainer.find_nonfinite_losses() == []
    monkeypatch.setattr(trainer_module, "CUDAGraphStepRunner", WarmupOnlyStepRunner)
    assert actual == compute_final_state(create_gpu_trainer(method, **settings))


@pytest.mark.parametrize("method", METHODS.all())
def test_run_repeats_and_reloads(run, method):
    first, repeated = (run(method, device="cuda", precision="auto", results=name) for name in "ab")
    assert first.status == "finished", first.error
    assert first.weights_sha256 == repeated.weights_sha256
    assert first.accuracy == uda_bench.evaluate(first.run_dir)


def test_pretrained_backbone_repeats_and_reloads(photos):
    first, repeated = (photos(device="cuda", precision="auto", results=name) for name in "ab")
    assert first.status == "finished", first.error
    assert first.weights_sha256 == repeated.weights_sha256
    assert first.accuracy == uda_bench.evaluate(first.run_dir)


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        *((method, {"precision": "bfloat16"}) for method in REPLAYABLE_METHODS),
        *(("se", settings) for settings in OPTIMIZER_SETTINGS),
        ("dwt-mec", {"optimiser": "sgd", "margin": 2, "augment": "competition"}),
        ("consensus-teacher", {"augment": "street", "optimiser": "muon", "backbone": "deep"}),
    ],
)
def test_graph_replay_matches_eager(monkeypatch, method, settings):
    assert_replay_matches_eager(monkeypatch, method, **settings)


def test_graph_replay_of_manual_gradients_matches_eager(monkeypatch):
    monkeypatch.setenv("UDA_BENCH_CUDA_GRAPHS", "1")
    assert_replay_matches_eager(monkeypatch, register_documented_sam(), max_gradient_norm=1)


@pytest.mark.parametrize("optimizer", ["adamw", "plugin"])
def test_pretrained_backbone_resumes_exactly(optimizer):
    uda_bench.register_optimizer("plugin")(
        lambda group: torch.optim.RAdam(group.parameters, group.learning_rate)
    )
    weights = create_pretrained_weights("test_resnet")[1]
    settings = {"backbone": "timm:test_resnet", "weights": weights, "optimiser": optimizer}
    expected, resumed = (create_gpu_trainer("dwt-mec", **settings) for _ in range(2))
    with use_deterministic_kernels(GPU):
        for _ in range(3):
            expected.run_step()
        state = expected.state_dict()
        resumed.load_state_dict({name: tensor.cpu() for name, tensor in state.items()})
        assert serialize_weights(train_to_end(resumed)) == serialize_weights(train_to_end(expected))


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        *((method, {}) for method in METHODS.all()),
        *(("att", settings) for settings in OPTIMIZER_SETTINGS),  # att is never replayed.
    ],
)
def test_step_does_not_synchronize(method, settings):
    trainer = create_gpu_trainer(method, steps=400, **settings)
    for _ in range(2):
        trainer.run_step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        trainer.run_step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert trainer.step == 3


def test_whitening_matches_cpu_values_and_gradients():
    torch.manual_seed(0)
    images, output_gradient = torch.randn(2, 6, 48, 5, 5)

    def compute_outputs(device):
        layer, inputs = DomainWhitening(48).to(device), images.to(device).requires_grad_()
        whitened = layer(inputs)
        gradients = torch.autograd.grad(
            whitened, [inputs, layer.weight], output_gradient.to(device)
        )
        return [tensor.cpu() for tensor in (whitened, *gradients, layer.eval()(inputs))]

    torch.testing.assert_close(compute_outputs(GPU), compute_outputs("cpu"), atol=1e-4, rtol=1e-4)
