"""The built-in optimizers.

They call torch's fused functional kernels, because constructing any `torch.optim.Optimizer`
imports `torch._dynamo`, which doubles the start-up time.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from uda_bench.optim.muon import apply_muon_step, is_muon_parameter
from uda_bench.plugins.registry import register_optimizer


@dataclass(frozen=True)
class ParameterGroup:
    """Parameters that share their hyperparameters: the argument of an optimizer plugin."""

    parameters: list[Tensor]
    learning_rate: float  # Before the schedule's multiplier.
    momentum: float
    weight_decay: float
    nesterov: bool = False


class FunctionalOptimizer(ABC):
    """An optimizer of one group. A CUDA graph can capture its step.

    `state` maps each parameter to its named buffers, as in `torch.optim.Optimizer`.
    """

    def __init__(self, group: ParameterGroup) -> None:
        self.group = group
        self.state: defaultdict[Tensor, dict[str, Tensor]] = defaultdict(dict)

    @torch.no_grad()
    def step(self, lr_multiplier: float | Tensor) -> None:
        """Update the parameters that have a gradient."""
        parameters = [
            parameter for parameter in self.group.parameters if parameter.grad is not None
        ]
        self._update_parameters(parameters, lr_multiplier * self.group.learning_rate)

    @abstractmethod
    def _update_parameters(
        self, parameters: list[Tensor], learning_rate: float | Tensor
    ) -> None: ...

    def _get_buffers(self, parameters: list[Tensor], name: str) -> list[Tensor]:
        """Return each parameter's state buffer `name`, which is allocated on first use."""
        states = [self.state[parameter] for parameter in parameters]
        for parameter, state in zip(parameters, states, strict=True):
            if name not in state:
                state[name] = create_state_buffer(parameter, name)
        return [state[name] for state in states]

    def _apply_adam(
        self,
        parameters: list[Tensor],
        learning_rate: float | Tensor,
        weight_decay: float,
        decoupled: bool = False,
    ) -> None:
        adam(
            parameters,
            _get_gradients(parameters),
            exp_avgs=self._get_buffers(parameters, "mean"),
            exp_avg_sqs=self._get_buffers(parameters, "square"),
            max_exp_avg_sqs=[],
            state_steps=self._get_buffers(parameters, "count"),
            lr=learning_rate,
            beta1=self.group.momentum,
            beta2=0.999,
            eps=1e-8,
            weight_decay=weight_decay,
            decoupled_weight_decay=decoupled,
            fused=True,
            amsgrad=False,
            maximize=False,
        )


@register_optimizer("adam", version=1)
class Adam(FunctionalOptimizer):
    """Adam (Kingma and Ba, 2015). `momentum` is beta 1, and weight decay is an L2 penalty."""

    def _update_parameters(self, parameters: list[Tensor], learning_rate: float | Tensor) -> None:
        self._apply_adam(parameters, learning_rate, self.group.weight_decay)


@register_optimizer("adamw", version=1)
class AdamW(FunctionalOptimizer):
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019)."""

    def _update_parameters(self, parameters: list[Tensor], learning_rate: float | Tensor) -> None:
        self._apply_adam(parameters, learning_rate, self.group.weight_decay, decoupled=True)


@register_optimizer("sgd", version=1)
class SGD(FunctionalOptimizer):
    """Stochastic gradient descent with classical or Nesterov momentum."""

    def _update_parameters(self, parameters: list[Tensor], learning_rate: float | Tensor) -> None:
        group = self.group
        sgd(
            parameters,
            _get_gradients(parameters),
            [*self._get_buffers(parameters, "velocity")] if group.momentum else [],
            lr=learning_rate,
            momentum=group.momentum,
            nesterov=group.nesterov,
            weight_decay=group.weight_decay,
            fused=True,
            dampening=0,
            maximize=False,
        )


@register_optimizer("muon", version=1)
class Muon(FunctionalOptimizer):
    """Muon (Jordan et al., 2024) for large matrices, and Adam without weight decay for the rest."""

    def _update_parameters(self, parameters: list[Tensor], learning_rate: float | Tensor) -> None:
        group, matrices = self.group, list(filter(is_muon_parameter, parameters))
        gradients, buffers = _get_gradients(matrices), self._get_buffers(matrices, "mean")
        for tensors in zip(matrices, gradients, buffers, strict=True):
            apply_muon_step(*tensors, learning_rate, group.momentum, group.weight_decay)
        remaining = [parameter for parameter in parameters if not is_muon_parameter(parameter)]
        self._apply_adam(remaining, learning_rate, weight_decay=0)


def create_state_buffer(parameter: Tensor, name: str) -> Tensor:
    """Return zeros for the buffer `name`. Fused kernels need the parameter's memory layout."""
    return parameter.new_zeros(()) if name == "count" else torch.zeros_like(parameter)


def _get_gradients(parameters: list[Tensor]) -> list[Tensor]:
    return [parameter.grad for parameter in parameters if parameter.grad is not None]
