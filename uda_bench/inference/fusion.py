"""Fuse normalization layers, with their evaluation statistics, into the preceding layers."""

from collections import Counter, defaultdict
from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from uda_bench.nn import Domain, DomainBatchNorm, DomainWhitening

DomainNorm = DomainBatchNorm | DomainWhitening


class _LayerCall(NamedTuple):
    """The autograd nodes of a layer's input and output in one forward call."""

    input: object
    output: object
    domain: Domain


def fuse_normalization(model: nn.Module, forward: Callable[[], Tensor]) -> None:
    """Replace the normalization layers of `model`, in evaluation mode, keeping `forward()` equal.

    Children that `forward` never calls, such as a student or a discriminator, are dropped.
    """
    calls, consumer_counts = _trace_calls(model, forward)
    producers = {
        layer_calls[0].output: layer
        for layer, layer_calls in calls.items()
        if type(layer) in (nn.Conv2d, nn.Linear) and len(layer_calls) == 1
    }
    replacements: dict[nn.Module, nn.Module] = {}
    for layer, layer_calls in calls.items():
        if isinstance(layer, DomainNorm) and len({call.domain for call in layer_calls}) == 1:
            input_node, _, domain = layer_calls[0]
            matrix, shift = _compute_affine_map(layer, domain)
            # An output with another consumer, such as a residual connection, must not change.
            is_only_consumer = len(layer_calls) == consumer_counts[input_node] == 1
            producer = producers.get(input_node) if input_node and is_only_consumer else None
            if producer and _fuse_affine_map(producer, matrix, shift):
                replacements[layer] = nn.Identity()
            elif isinstance(layer, DomainWhitening):  # ONNX has no Cholesky factorization.
                replacements[layer] = _ChannelwiseLinear(matrix, shift)
    for name, child in list(model.named_children()):
        if list(child.parameters()) and not any(map(calls.__contains__, child.modules())):
            setattr(model, name, nn.Identity())
    for name, module in list(model.named_modules(remove_duplicate=False)):
        if module in replacements:
            model.set_submodule(name, replacements[module])


def _trace_calls(
    model: nn.Module, forward: Callable[[], Tensor]
) -> tuple[dict[nn.Module, list[_LayerCall]], Counter[object]]:
    """Return each layer's calls in `forward()`, and each autograd node's number of consumers."""
    calls = defaultdict(list)

    def record_call(layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        input_node, output_node = (
            getattr(x, "grad_fn", None) for x in (next(iter(inputs), None), output)
        )
        calls[layer].append(
            _LayerCall(input_node, output_node, getattr(layer, "domain", Domain.TARGET))
        )

    hooks = [layer.register_forward_hook(record_call) for layer in model.modules()]
    with torch.enable_grad():
        pending = [forward().grad_fn]
    for hook in hooks:
        hook.remove()
    consumer_counts: Counter[object] = Counter()
    while pending:
        for parent, _ in node.next_functions if (node := pending.pop()) else ():
            consumer_counts[parent] += 1
            pending += [parent] * (consumer_counts[parent] == 1)
    return dict(calls), consumer_counts


def _compute_affine_map(layer: DomainNorm, domain: Domain) -> tuple[Tensor, Tensor]:
    """Return the matrix and shift that `layer` applies to each pixel's channels."""
    probe, channel_count = deepcopy(layer).double().eval(), len(layer.weight)
    probe.domain = domain
    with torch.no_grad():
        responses = probe(torch.eye(channel_count + 1, channel_count, dtype=torch.float64))
    return (responses[:-1] - responses[-1]).T, responses[-1]


def _fuse_affine_map(layer: nn.Module, matrix: Tensor, shift: Tensor) -> bool:
    """Compose `layer` with the map in place. Return False if its groups do not allow that."""
    assert isinstance(layer, nn.Conv2d | nn.Linear)
    mixes_channels = not torch.equal(matrix, matrix.diagonal().diag())
    if mixes_channels and getattr(layer, "groups", 1) > 1:
        return False
    weight = (matrix @ layer.weight.detach().double().flatten(1)).view(layer.weight.shape)
    bias = shift if layer.bias is None else matrix @ layer.bias.detach().double() + shift
    layer.weight, layer.bias = nn.Parameter(weight.float()), nn.Parameter(bias.float())
    return True


class _ChannelwiseLinear(nn.Module):
    def __init__(self, matrix: Tensor, shift: Tensor) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(matrix.float()), nn.Parameter(shift.float())

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x.movedim(1, -1), self.weight, self.bias).movedim(-1, 1)
