"""Building a method, its stages, and updates that compute their own gradients."""

import random
from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

import uda_bench
from tests.support.pretrained import create_pretrained_weights
from tests.support.sam import register_documented_sam
from tests.support.training import (
    create_trainer,
    plan_toy_run,
    serialize_weights,
    train_to_end,
    train_with_resumes,
)
from uda_bench import (
    Domain,
    Method,
    Network,
    Stage,
    Update,
    UserError,
    register_backbone,
    register_method,
)
from uda_bench.nn import DomainWhitening
from uda_bench.plugins.registry import METHODS
from uda_bench.testing.contract import MethodFixture
from uda_bench.training.device import CPU
from uda_bench.training.model_builder import build_prediction_method
from uda_bench.training.step_runners import EagerStepRunner

SourceOnly = METHODS["source-only"].factory


def flatten_parameters(module):
    return torch.cat([parameter.detach().flatten() for parameter in module.parameters()])


def test_run_preserves_global_rng_state(run):
    def sample_after(function):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        function()
        return random.random(), np.random.rand(), torch.rand(1).item()

    assert sample_after(lambda: run(steps=1)) == sample_after(lambda: None)


def test_update_changes_only_its_modules_during_its_stage():
    trainer, changes = MethodFixture("adda", {"source_share": 0.25}).create_trainer(steps=8), []
    method = trainer.method
    modules = method.network.encoder, method.network.head, method.discriminator
    for _ in range(8):
        before = [flatten_parameters(module) for module in modules]
        trainer.run_step()
        after = [flatten_parameters(module) for module in modules]
        changes.append([not torch.equal(*pair) for pair in zip(before, after, strict=True)])
    assert changes == [[True, True, False]] * 2 + [[True, False, True]] * 6


@pytest.mark.parametrize("method", ["adabn", "autodial", "dwt"])
def test_normalization_method_rejects_backbone_without_slots(method):
    @register_backbone("slotless")
    def build_slotless(blueprint):
        return Network(nn.Sequential(nn.BatchNorm2d(1), nn.Flatten()), nn.Linear(256, 3), 256)

    with pytest.raises(UserError, match="slotless takes none"):
        create_trainer(method, backbone="slotless")


def test_options_subclass_needs_no_decorator():
    class Subclass(METHODS["entropy"].factory):
        class Options(METHODS["entropy"].factory.Options):
            weight: float = 5.0

    assert Subclass.Options().weight == 5


def test_inherited_whitening_ramps_up_over_half_of_run():
    weights = create_pretrained_weights("test_resnet")[1]
    trainer, strengths = create_trainer("dwt", backbone="timm:test_resnet", weights=weights), []
    layer = next(layer for layer in trainer.method.modules() if isinstance(layer, DomainWhitening))
    for _ in range(5):
        trainer.run_step()
        strengths.append(float(layer.strength))
    assert strengths == pytest.approx([0.1464, 0.5, 0.8536, 1, 1], abs=1e-4)


@pytest.fixture
def setup_reader():
    @register_method("reader")
    class Reader(SourceOnly):
        def __init__(self, setup):
            self.early_statistics = [setup.get_input_statistics(domain) for domain in Domain]
            super().__init__(setup)
            self.statistics = [setup.get_input_statistics(domain) for domain in Domain]
            self.first_batch = next(setup.target_batches(), None)

    return "reader"


def test_setup_has_class_names_and_statistics_in_training_and_prediction(setup_reader):
    settings = {"input_statistics": {"target": [0.2, 0.4]}}
    record, _ = plan_toy_run(setup_reader, **settings)
    predicting = build_prediction_method(record, record.image_shape, CPU)
    for method in (create_trainer(setup_reader, **settings).method, predicting):
        assert method.setup.class_names == ("upright", "level", "cross")
        assert method.statistics == method.early_statistics == [None, ((0.2,), (0.4,))]


def test_setup_has_statistics_of_pretrained_backbone(setup_reader):
    model, weights = create_pretrained_weights("test_resnet")
    settings = {"backbone": "timm:test_resnet", "weights": weights}
    trainer = create_trainer(setup_reader, **settings)
    method, subset = trainer.method, trainer.subsets.target_train
    mean, std = (np.mean(model.pretrained_cfg[key]) for key in ("mean", "std"))
    assert method.statistics == method.early_statistics == [((mean,), (std,))] * 2
    indices, images = method.first_batch
    pixels = torch.from_numpy(subset.images[subset.rows[indices]]).movedim(-1, 1)
    assert_close(images * std + mean, pixels / 255)
    # Reading the statistics early must not change the initial weights.
    assert serialize_weights(trainer) == serialize_weights(
        create_trainer("source-only", **settings)
    )


@pytest.fixture
def linear_backbone():
    @register_backbone("linear")
    def build_linear(blueprint):
        encoder = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Tanh(), nn.Conv2d(2, 4, 14), nn.Flatten())
        return Network(encoder, nn.Linear(4, 3), 4)

    return "linear"


def test_documented_sam_matches_functional_calculation(linear_backbone):
    settings = {"optimiser": "sgd", "momentum": 0, "learning_rate": 0.1, "schedule": "constant"}
    trainer = create_trainer(register_documented_sam(), backbone=linear_backbone, **settings)
    network, radius = deepcopy(trainer.method.network), trainer.method.options.radius
    expected = {name: value.detach() for name, value in network.named_parameters()}

    @torch.func.grad
    def compute_gradients(parameters, images, labels):
        output = torch.func.functional_call(network, parameters, (images, Domain.SOURCE))
        return cross_entropy(output.logits, labels)

    for step in range(3):
        batch = trainer.batches.create_batch(step, range(8), EagerStepRunner(CPU, step))
        inputs = batch.source(), batch.labels
        ascent = compute_gradients(expected, *inputs)
        norm = sum(gradient.square().sum() for gradient in ascent.values()).sqrt()
        perturbed = {name: expected[name] + radius * ascent[name] / norm for name in expected}
        descent = compute_gradients(perturbed, *inputs)
        expected = {name: expected[name] - 0.1 * descent[name] for name in expected}
        trainer.run_step()
        assert not torch.allclose(descent["head.weight"], ascent["head.weight"], atol=1e-4)
    assert_close(dict(trainer.method.network.named_parameters()), expected)


def test_documented_sam_resumes_exactly():
    method = register_documented_sam()
    expected = serialize_weights(train_to_end(create_trainer(method, steps=3)))
    assert serialize_weights(train_with_resumes(method, steps=3)) == expected


@pytest.mark.parametrize("style", ["backward", "assign"])
def test_manual_gradients_equal_automatic_gradients(style):
    class Automatic(SourceOnly):
        def stages(self):
            modules = self.network.head, self.network.encoder
            return [Stage([Update([module], self.losses) for module in modules])]

    class Manual(SourceOnly):
        def stages(self):
            modules = self.network.head, self.network.encoder
            updates = [
                Update([module], self.compute_gradients, manual_backward=True) for module in modules
            ]
            return [Stage(updates)]

        def compute_gradients(self, batch):
            """Set all gradients, also those of the other update's parameters."""
            [loss] = self.losses(batch).values()
            if style == "backward":
                loss.backward()
            else:
                parameters = [*self.parameters()]
                gradients = torch.autograd.grad(loss, parameters)
                for parameter, gradient in zip(parameters, gradients, strict=True):
                    parameter.grad = gradient.contiguous()  # The parameters are channels-last.
            return {"loss": loss.detach()}

    register_method("automatic")(Automatic), register_method("manual")(Manual)
    actual, expected = (train_to_end(create_trainer(name)) for name in ("manual", "automatic"))
    assert serialize_weights(actual) == serialize_weights(expected)


def test_manual_update_without_gradients_is_rejected():
    @uda_bench.register_method("no-backward")
    class NoBackward(Method):
        losses = SourceOnly.losses

        def stages(self):
            return [Stage([Update([self], self.losses, manual_backward=True)])]

    with pytest.raises(UserError, match="computed no gradient"):
        create_trainer("no-backward").run_step()
