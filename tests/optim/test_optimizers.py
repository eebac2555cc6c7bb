"""Built-in and plugin optimizers, parameter groups, and gradient clipping."""

from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.optim import SGD, Adam, AdamW
from torch.testing import assert_close

from tests.support.training import (
    create_trainer,
    serialize_weights,
    train_to_end,
    train_with_resumes,
)
from uda_bench import OwnRate, Update, UserError, register_optimizer
from uda_bench.config.settings import Settings
from uda_bench.training.optimization import StageOptimizer, create_parameter_groups


def create_settings(**overrides):
    required = {"backbone": "", "augment": "", "steps": 100, "batch_size": 2}
    return Settings(**required, learning_rate=0.02, weight_decay=0.1, **overrides)


@pytest.mark.parametrize("max_norm", [0, 0.05])
@pytest.mark.parametrize(
    ("settings", "reference_class", "keywords"),
    [
        ({"optimiser": "adam", "momentum": 0.5}, Adam, {"betas": (0.5, 0.999)}),
        ({"optimiser": "adamw", "momentum": 0.5}, AdamW, {"betas": (0.5, 0.999)}),
        ({"optimiser": "sgd"}, SGD, {"momentum": 0.9}),
        ({"optimiser": "sgd", "momentum": 0}, SGD, {}),
        ({"optimiser": "sgd", "nesterov": True}, SGD, {"momentum": 0.9, "nesterov": True}),
    ],
)
def test_optimizer_matches_torch(settings, reference_class, keywords, max_norm):
    torch.manual_seed(0)
    expected = nn.Conv2d(3, 5, 3)
    actual = deepcopy(expected).to(memory_format=torch.channels_last)
    update = Update([actual], dict)
    settings = create_settings(**settings, max_gradient_norm=max_norm)
    optimizer = StageOptimizer(actual, [update], settings)
    reference = reference_class(expected.parameters(), 0.01, weight_decay=0.1, **keywords)
    for images in torch.randn(5, 4, 3, 6, 6):
        reference.zero_grad()
        for layer in (expected, actual):
            layer(images).square().mean().backward()
        if max_norm:
            assert nn.utils.clip_grad_norm_(expected.parameters(), max_norm) > max_norm
        reference.step()
        optimizer.step(update, lr_multiplier=0.5)
    assert_close(actual.state_dict(), expected.state_dict())


def test_clipping_uses_one_norm_across_groups_and_nesterov_allows_group_without_momentum():
    method = nn.ModuleList(nn.Linear(1, 1, bias=False) for _ in range(2))
    update = Update([OwnRate(method[0], 1), OwnRate(method[1], 2, momentum=0)], dict)
    for layer, gradient in zip(method, (3.0, 4.0), strict=True):
        nn.init.zeros_(layer.weight).grad = torch.tensor([[gradient]])
    settings = create_settings(optimiser="sgd", nesterov=True, max_gradient_norm=1)
    StageOptimizer(method, [update], settings).step(update, 1)
    assert [layer.weight.item() for layer in method] == pytest.approx([-0.6 * 1.9, -1.6])


def test_own_rate_overrides_settings_and_scalars_have_no_weight_decay():
    method = nn.ModuleDict({name: nn.Linear(2, 2, bias=False) for name in ("body", "gan")})
    method.mixing = nn.Parameter(torch.tensor(1.0))
    names = {parameter: name for name, parameter in method.named_parameters()}
    update = Update([method, OwnRate(method["gan"], 2e-4, momentum=0.5)], dict)
    actual = [
        (*map(names.get, group.parameters), group.learning_rate, group.momentum, group.weight_decay)
        for group in create_parameter_groups(method, update, create_settings())
    ]
    assert actual == [
        ("mixing", 0.02, 0.9, 0),
        ("body.weight", 0.02, 0.9, 0.1),
        ("gan.weight", 2e-4, 0.5, 0.1),
    ]


# mcd shares parameters between updates, adda has two stages, and g2a has its own rates.
@pytest.mark.parametrize("method", ["mcd", "adda", "g2a"])
def test_plugin_adam_equals_built_in_adam(method):
    @register_optimizer("torch-adam")
    def create_adam(group):
        betas, weight_decay = (group.momentum, 0.999), group.weight_decay
        return Adam(group.parameters, group.learning_rate, betas, 1e-8, weight_decay, fused=True)

    settings = {"steps": 4, "weight_decay": 0.01}
    expected = train_to_end(create_trainer(method, optimiser="adam", **settings))
    actual = train_with_resumes(method, optimiser="torch-adam", **settings)
    assert serialize_weights(actual) == serialize_weights(expected)


class StatefulOptimizer(torch.optim.Optimizer):
    """Keeps numbers, lists and integer tensors in its state, and a counter in its group."""

    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr, "step_count": 0})

    @torch.no_grad()
    def step(self):
        [group] = self.param_groups
        group["step_count"] += 1
        for parameter in group["params"]:
            if parameter.grad is None:
                continue
            state = self.state.get(parameter, {"scale": 1, "history": [], "bits": torch.tensor(1)})
            history = [*state["history"][-1:], parameter.grad.clone()]
            scale = state["scale"] / group["step_count"] / state["bits"].item()
            parameter.sub_(sum(history), alpha=group["lr"] * scale)
            self.state[parameter] = {"scale": 0.9 * state["scale"], "history": history}
            self.state[parameter]["bits"] = state["bits"] << 1


@pytest.mark.parametrize(
    "optimizer_class", [torch.optim.NAdam, torch.optim.Adagrad, StatefulOptimizer]
)
def test_plugin_optimizer_resumes_exactly(optimizer_class):
    register_optimizer("plugin")(
        lambda group: optimizer_class(group.parameters, group.learning_rate)
    )
    expected = train_to_end(create_trainer("mcd", optimiser="plugin", steps=4))
    actual = train_with_resumes("mcd", optimiser="plugin", steps=4)
    assert expected.find_nonfinite_losses() == []
    assert serialize_weights(actual) == serialize_weights(expected)


@pytest.mark.parametrize(
    "settings",
    [
        {"optimiser": "adamw", "schedule": "cosine", "warmup": 0.5, "weight_decay": 0.1},
        {"optimiser": "sgd", "nesterov": True, "schedule": "inverse-decay", "max_gradient_norm": 1},
    ],
)
def test_built_in_optimizer_resumes_exactly(settings):
    expected = train_to_end(create_trainer("se", steps=4, **settings))
    actual = train_with_resumes("se", steps=4, **settings)
    assert serialize_weights(actual) == serialize_weights(expected)


def test_plugin_that_returns_no_optimizer_is_rejected():
    register_optimizer("plugin")(lambda group: None)
    with pytest.raises(UserError, match=r"must return a torch\.optim\.Optimizer, got NoneType"):
        create_trainer("se", optimiser="plugin").run_step()
