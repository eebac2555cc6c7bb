"""Parameter groups, the learning rate multiplier, and the optimizers of a stage."""

import io
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from uda_bench.config.settings import Settings
from uda_bench.nn import Pretrained
from uda_bench.optim.optimizers import FunctionalOptimizer, ParameterGroup, create_state_buffer
from uda_bench.plugins.method import OwnRate, Update
from uda_bench.plugins.registry import OPTIMIZERS, SCHEDULES
from uda_bench.training.checkpoint_files import bytes_to_tensor, tensor_to_bytes
from uda_bench.utils.errors import UserError

_TORCH_STATE_KEY = "torch"


def compute_lr_multiplier(settings: Settings, step: int, step_count: int) -> float:
    """Return the factor on the learning rate at `step` of a stage of `step_count` steps."""
    drop_factor = 0.1 ** sum(step / step_count >= drop for drop in settings.drops)
    warmup_steps = max(round(settings.warmup * step_count), 1) if settings.warmup else 0
    if step < warmup_steps:
        return drop_factor * (step + 1) / (warmup_steps + 1)
    progress = (step - warmup_steps) / (step_count - warmup_steps)
    return drop_factor * SCHEDULES[settings.schedule].factory(progress, settings)


def create_parameter_groups(
    method: nn.Module, update: Update, settings: Settings
) -> list[ParameterGroup]:
    """Group the parameters of `update` by their hyperparameters.

    If two of its modules share a parameter, the later module's hyperparameters apply.
    """
    registered = set(method.parameters())
    bodies = (module for module in method.modules() if isinstance(module, Pretrained))
    pretrained = {parameter for body in bodies for parameter in body.parameters()}
    hyperparameters = {}
    for entry in update.modules:
        entry = entry if isinstance(entry, OwnRate) else OwnRate(entry, settings.learning_rate)
        momentum = settings.momentum if entry.momentum is None else entry.momentum
        for parameter in entry.module.parameters():
            if parameter not in registered:
                raise UserError(
                    f"An Update lists a {type(entry.module).__name__} that is not an attribute "
                    "of its method."
                )
            # A scalar is a learned hyperparameter, which has no reason to shrink toward 0.
            weight_decay = settings.weight_decay if parameter.ndim else 0.0
            factor = settings.body_rate if parameter in pretrained else 1
            hyperparameters[parameter] = entry.learning_rate * factor, momentum, weight_decay
    groups = {key: ParameterGroup([], *key, settings.nesterov) for key in hyperparameters.values()}
    for parameter, key in hyperparameters.items():
        groups[key].parameters.append(parameter)
    return list(groups.values())


class TorchOptimizerAdapter:
    """Gives a plugin's `torch.optim.Optimizer` the interface of a `FunctionalOptimizer`."""

    def __init__(self, optimizer: torch.optim.Optimizer, group: ParameterGroup) -> None:
        self.optimizer, self.group = optimizer, group
        self.state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        self._peak_rates = [float(torch_group["lr"]) for torch_group in optimizer.param_groups]

    def step(self, lr_multiplier: float | Tensor) -> None:
        for torch_group, rate in zip(self.optimizer.param_groups, self._peak_rates, strict=True):
            torch_group["lr"] = lr_multiplier * rate
        self._copy_state(self.state, self.optimizer.state)
        self.optimizer.step()
        self._copy_state(self.optimizer.state, self.state)

    def state_dict(self) -> dict[str, Any]:
        self._copy_state(self.state, self.optimizer.state)
        return self.optimizer.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        with torch.optim.preserve_state_dtype_on_load():
            self.optimizer.load_state_dict(state)
        self._copy_state(self.optimizer.state, self.state)

    def _copy_state(self, source: dict[Tensor, Any], destination: dict[Tensor, Any]) -> None:
        """Copy references to the state of the group's parameters.

        The two dictionaries cannot be one: torch rejects parameters of other groups in its own.
        """
        for parameter in self.group.parameters:
            if parameter in source:
                destination[parameter] = source[parameter]


class StageOptimizer:
    """The optimizers of a stage: one for each parameter group of each update.

    State belongs to a parameter, so all the updates that list a parameter share its moments.
    """

    def __init__(self, method: nn.Module, updates: Sequence[Update], settings: Settings) -> None:
        self._settings = settings
        self._named_parameters = dict(method.named_parameters())
        self._state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        self._adapters: list[TorchOptimizerAdapter] = []
        self._optimizers = {
            update_id: [
                self._create_optimizer(group)
                for group in create_parameter_groups(method, update, settings)
            ]
            for update_id, update in {id(update): update for update in updates}.items()
        }

    @property
    def is_capturable(self) -> bool:
        """Whether a CUDA graph can capture `step`. A plugin's optimizer may branch in Python."""
        return not self._adapters

    def get_trainable_parameters(self, update: Update) -> list[Tensor]:
        return [
            parameter
            for optimizer in self._optimizers[id(update)]
            for parameter in optimizer.group.parameters
            if parameter.requires_grad
        ]

    def step(self, update: Update, lr_multiplier: float | Tensor) -> None:
        """Clip, apply and clear the gradients of the parameters of `update`."""
        if max_norm := self._settings.max_gradient_norm:
            nn.utils.clip_grad_norm_(self.get_trainable_parameters(update), max_norm)
        for optimizer in self._optimizers[id(update)]:
            optimizer.step(lr_multiplier)
            for parameter in optimizer.group.parameters:
                parameter.grad = None

    def state_dict(self) -> dict[str, Tensor]:
        if self._adapters:  # Their state may hold numbers, lists, and tensors of any layout.
            file = io.BytesIO()
            torch.save([adapter.state_dict() for adapter in self._adapters], file)
            return {_TORCH_STATE_KEY: bytes_to_tensor(file.getvalue())}
        return {
            f"{buffer_name}/{parameter_name}": buffer
            for parameter_name, parameter in self._named_parameters.items()
            for buffer_name, buffer in self._state[parameter].items()
        }

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        if _TORCH_STATE_KEY in state:
            file = io.BytesIO(tensor_to_bytes(state[_TORCH_STATE_KEY]))
            saved_states = torch.load(file, map_location="cpu", weights_only=True)
            for adapter, saved_state in zip(self._adapters, saved_states, strict=True):
                adapter.load_state_dict(saved_state)
            return
        for key, value in state.items():
            buffer_name, _, parameter_name = key.partition("/")
            parameter = self._named_parameters[parameter_name]
            buffer = create_state_buffer(parameter, buffer_name)
            self._state[parameter][buffer_name] = buffer.copy_(value)

    def _create_optimizer(
        self, group: ParameterGroup
    ) -> FunctionalOptimizer | TorchOptimizerAdapter:
        name = self._settings.optimiser
        optimizer = OPTIMIZERS[name].factory(group)
        if isinstance(optimizer, torch.optim.Optimizer):
            optimizer = TorchOptimizerAdapter(optimizer, group)
            self._adapters.append(optimizer)
        elif not isinstance(optimizer, FunctionalOptimizer):
            raise UserError(
                f"The optimizer {name!r} must return a torch.optim.Optimizer, "
                f"got {type(optimizer).__name__}."
            )
        optimizer.state = self._state
        return optimizer
