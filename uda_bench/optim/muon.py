"""Muon (Jordan et al., 2024): momentum, orthogonalized so that its singular values approach 1.

`torch.optim.Muon` rejects convolution weights, and always multiplies in bfloat16, which most CPUs
only emulate.
"""

import math

import torch
from torch import Tensor

# Adam updates the first and last layers of a small network, as Muon's authors advise.
MIN_MATRIX_SIDE = 64
NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.775, 2.0315
# The authors use 5. Fewer iterations are faster, but increase small singular values less.
NEWTON_SCHULZ_ITERATIONS = 3


def is_muon_parameter(parameter: Tensor) -> bool:
    """Return whether `parameter` flattens to a matrix with both sides of `MIN_MATRIX_SIDE`."""
    shape = parameter.shape
    return len(shape) > 1 and min(shape[0], shape[1:].numel()) >= MIN_MATRIX_SIDE


def apply_muon_step(
    parameter: Tensor,
    gradient: Tensor,
    momentum_buffer: Tensor,
    learning_rate: float | Tensor,
    momentum: float,
    weight_decay: float,
) -> None:
    """Update `parameter` in place, with Nesterov momentum and decoupled weight decay."""
    momentum_buffer.lerp_(gradient, 1 - momentum)
    # In channels-last order, a convolution's weight flattens without a copy.
    direction = gradient.lerp(momentum_buffer, momentum).movedim(1, -1)
    matrix = orthogonalize(direction.flatten(1))
    # Match the RMS of Adam's update, so that one learning rate serves both (Liu et al., 2025).
    matrix *= learning_rate * 0.2 * math.sqrt(max(matrix.shape))
    parameter.mul_(1 - learning_rate * weight_decay)
    parameter.sub_(matrix.reshape(direction.shape).movedim(-1, 1))


def orthogonalize(matrix: Tensor) -> Tensor:
    """Move the singular values toward 1 by Newton-Schulz iteration. Singular vectors are kept."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalize(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(NEWTON_SCHULZ_ITERATIONS):
        gram = matrix @ matrix.T
        odd_terms = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, odd_terms, matrix, beta=linear)
    return matrix
