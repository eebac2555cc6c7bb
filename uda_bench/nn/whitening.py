"""Grouped Cholesky whitening for each domain (Roy et al., 2019)."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import conv2d, linear

from uda_bench.nn.domain import Domain, DomainLayer
from uda_bench.utils.errors import UserError

# Groups are multiplied as block-diagonal matrices of up to this many channels: smaller blocks
# underuse the vector units, and larger ones multiply more zeros. A convolution is fastest at the
# CPU's vector width, bfloat16 units with large blocks, and a GPU with a single block.
PRODUCT_BLOCK_SIZE, BFLOAT16_BLOCK_SIZE = 16, 128
TRANSFORM_BLOCK_SIZE = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8


class DomainWhitening(DomainLayer):
    """Decorrelate consecutive groups of channels, then scale and shift each channel.

    Each domain has its own running mean and covariance, and both share the scale and shift.
    Inputs are (batch, channels, ...), and are fastest in channels-last layout.
    """

    running_mean: Tensor
    running_covariance: Tensor
    # The factor on off-diagonal covariances. It is None unless `inherit` was called.
    strength: Tensor | None

    def __init__(
        self, channels: int, group_size: int = 4, eps: float = 1e-3, momentum: float = 0.1
    ) -> None:
        super().__init__()
        group_size = min(group_size, channels)
        if group_size < 1 or channels % group_size:
            raise UserError(
                f"group_size={group_size} does not divide a layer's {channels} channels."
            )
        self.group_size, self.eps, self.momentum = group_size, eps, momentum
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))
        identities = torch.eye(group_size).repeat(len(Domain), channels // group_size, 1, 1)
        self.register_buffer("running_mean", torch.zeros(len(Domain), channels))
        self.register_buffer("running_covariance", identities)
        self.register_buffer("strength", None)

    def inherit(self, batch_norm: nn.BatchNorm2d) -> None:
        """Initialize the layer to equal `batch_norm` at `strength` 0. Training raises that to 1."""
        state, self.eps = batch_norm.state_dict(), batch_norm.eps
        self.weight.copy_(state["weight"])
        self.bias.copy_(state["bias"])
        self.running_mean.copy_(state["running_mean"])
        self.running_covariance.copy_(state["running_var"].view(-1, self.group_size).diag_embed())
        self.strength = self.weight.new_zeros(())

    def forward(self, x: Tensor) -> Tensor:
        channels_last = x.movedim(1, -1)
        rows = channels_last.contiguous().view(-1, x.shape[1])
        # The CPU's bfloat16 kernels already accumulate in float32.
        if not (rows.is_cpu and rows.dtype == torch.bfloat16):
            rows = rows.to(torch.promote_types(rows.dtype, self.weight.dtype))
        mean, covariance = self.running_mean[self.domain], self.running_covariance[self.domain]
        with torch.autocast(x.device.type, enabled=False):
            if self.training:
                whitened, batch_mean, batch_covariance = _WhitenBatch.apply(
                    rows, self.weight, self.bias, self.group_size, self.eps, self.strength
                )
                mean.lerp_(batch_mean, self.momentum)
                covariance.lerp_(batch_covariance, self.momentum)
            else:
                scale = self.weight.view(-1, self.group_size, 1)
                covariance = _scale_off_diagonal(covariance, self.strength)
                matrix = scale * _compute_whitening_matrix(covariance, self.eps)
                whitened = _transform_groups((rows - mean).to(rows.dtype), matrix, self.bias)
        return whitened.to(x.dtype).view(channels_last.shape).movedim(-1, 1)

    def extra_repr(self) -> str:
        return f"{len(self.weight)}, group_size={self.group_size}"


class _WhitenBatch(torch.autograd.Function):
    """Whiten (samples, channels) rows by their batch statistics, computed in at least float32."""

    @staticmethod
    def forward(
        ctx: Any,
        rows: Tensor,
        weight: Tensor,
        bias: Tensor,
        group_size: int,
        eps: float,
        strength: Tensor | None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        mean = rows.mean(0, dtype=weight.dtype)
        centered = rows - mean
        ctx.eps, ctx.strength = eps, strength
        # Roy et al. divide by n - 1, and the batch norm that a layer inherits from by n.
        ctx.divisor = max(len(rows) - (strength is None), 1)
        covariance = _compute_group_products(centered, centered, group_size) / ctx.divisor
        whitening = _compute_whitening_matrix(_scale_off_diagonal(covariance, strength), eps)
        matrix = weight.view(-1, group_size, 1) * whitening
        centered = centered.to(rows.dtype)
        ctx.save_for_backward(centered, weight, whitening, matrix)
        ctx.mark_non_differentiable(mean, covariance)
        # Not a view, so that it may be changed in place.
        return _transform_groups(centered, matrix, bias).detach(), mean, covariance

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        centered, weight, whitening, matrix = ctx.saved_tensors
        group_size = matrix.shape[-1]
        with torch.autocast(grad.device.type, enabled=False):
            grad = grad.contiguous()
            grad_bias = grad.sum(0).to(weight.dtype)
            grad_matrix = _compute_group_products(grad, centered, group_size).to(weight.dtype)
            grad_weight = (grad_matrix * whitening).sum(2).flatten()

            # Backpropagate through the inverse and the Cholesky factorization (Murray, 2016).
            lower = ((weight.view(-1, group_size, 1) * grad_matrix) @ whitening.mT).tril()
            symmetric = lower + lower.tril(-1).mT
            covariance_term = whitening.mT @ symmetric @ whitening * ((ctx.eps - 1) / ctx.divisor)
            mean_term = (grad_bias.view(-1, 1, group_size) @ matrix).flatten() / -len(grad)
            grad_rows = _transform_groups(grad, matrix.mT, mean_term)
            grad_rows += _transform_groups(
                centered, _scale_off_diagonal(covariance_term, ctx.strength)
            )
        return grad_rows, grad_weight, grad_bias, None, None, None


def _scale_off_diagonal(matrices: Tensor, strength: Tensor | None) -> Tensor:
    """Multiply the off-diagonal entries by `strength`, unless it is None."""
    if strength is None:
        return matrices
    return matrices.diagonal(0, -2, -1).diag_embed().lerp(matrices, strength)


def _compute_whitening_matrix(covariance: Tensor, eps: float) -> Tensor:
    """Return the inverse Cholesky factor of each group's covariance, after shrinkage by `eps`."""
    group_size = covariance.shape[-1]
    identity = torch.eye(group_size, dtype=covariance.dtype, device=covariance.device)
    # With large variances eps is lost to rounding, so the diagonal also gets a relative jitter
    # that exceeds the rounding error and keeps the matrix positive definite.
    relative_jitter = 16 * group_size * torch.finfo(covariance.dtype).eps
    shrunk = (1 - eps) * covariance + identity * (eps + relative_jitter * covariance)
    factor, _ = torch.linalg.cholesky_ex(shrunk)  # Unlike cholesky, it does not synchronize.
    return torch.linalg.solve_triangular(factor, identity, upper=False)


def _count_groups_per_block(rows: Tensor, group_size: int, block_size: int) -> int:
    groups = rows.shape[1] // group_size
    if rows.dtype == torch.bfloat16:
        block_size = min(rows.shape[1], BFLOAT16_BLOCK_SIZE)
    return math.gcd(groups, max(block_size // group_size, 1)) if rows.is_cpu else groups


def _compute_group_products(left: Tensor, right: Tensor, group_size: int) -> Tensor:
    """Return the (group_size, group_size) diagonal blocks of left.T @ right."""
    groups = _count_groups_per_block(left, group_size, PRODUCT_BLOCK_SIZE)
    width = groups * group_size
    # A batched product in bfloat16 copies its inputs, so a single block stays a matrix.
    if left.dtype != torch.bfloat16 or width < left.shape[1]:
        left, right = (x.unflatten(1, (-1, width)).transpose(0, 1) for x in (left, right))
    products = (left.mT @ right).view(-1, groups, group_size, groups, group_size)
    return products.diagonal(0, 1, 3).movedim(-1, 1).flatten(0, 1)


def _transform_groups(rows: Tensor, matrices: Tensor, shift: Tensor | None = None) -> Tensor:
    """Multiply each channel group by its matrix and add `shift`, as a grouped 1x1 convolution."""
    groups = _count_groups_per_block(rows, matrices.shape[-1], TRANSFORM_BLOCK_SIZE)
    blocks = matrices.to(rows.dtype).unflatten(0, (-1, groups)).movedim(1, -1)
    shift = None if shift is None else shift.to(rows.dtype)
    kernel = torch.diag_embed(blocks, 0, 1, 3).view(rows.shape[1], -1, 1, 1)
    if not rows.is_cpu or (rows.dtype == torch.bfloat16 and len(blocks) == 1):
        return linear(rows, kernel.flatten(1), shift)
    # Reshape to several images, since conv2d parallelizes over the batch.
    images = rows.view(math.gcd(len(rows), 64), -1, 1, rows.shape[1]).movedim(-1, 1)
    result = conv2d(images, kernel, shift, groups=len(blocks))
    return result.movedim(1, -1).reshape(rows.shape)
