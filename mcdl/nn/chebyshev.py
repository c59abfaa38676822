"""Chebyshev polynomials of a sparse matrix, applied to a signal."""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from mcdl.errors import require
from mcdl.nn.sparse import SparseMatrix

MAX_SERIES_LENGTH = 5_000


def chebyshev_terms(matrix: SparseMatrix, x: Tensor, count: int, dim: int) -> Tensor:
    """T_0(A) x, …, T_{count−1}(A) x, stacked along `dim`, in A's precision."""
    x = x.to(matrix.values.dtype)
    if matrix.values.requires_grad or count == 1:
        return _recurrence(matrix, x, count, dim)
    return _Terms.apply(matrix, x, count, dim)


def series_length(zoom: float, power: int, tolerance: float = 1e-3) -> int:
    """How many terms give ((hλ − i) / (hλ + i))ʲ on [0, 2] within `tolerance`, up to j = `power`. It grows as √h."""
    if not math.isfinite(zoom):
        return 1  # training has diverged, and the output will say so
    pole = complex(1, 1 / max(zoom, 1e-6))
    rate = math.log(abs(pole + (pole - 1) ** 0.5 * (pole + 1) ** 0.5))  # of the Bernstein ellipse through the pole
    count = math.ceil((math.log(1 / tolerance) + 2.5 * power) / max(rate, 1e-9)) + 1
    require(count <= MAX_SERIES_LENGTH, f"a zoom of {zoom:.3g} is too large for the series; use the exact solver")
    return count


def recurrence(operator: Callable[[Tensor], Tensor], x: Tensor) -> Iterator[Tensor]:
    """T_0(A) x, T_1(A) x and so on without end, where `operator` multiplies by A. Only two terms are kept."""
    yield x
    previous, x = x, operator(x)
    while True:
        yield x
        previous, x = x, previous.lerp(operator(x), 2.0)  # 2 A T_k − T_{k−1}, in one pass


def _recurrence(matrix: SparseMatrix, x: Tensor, count: int, dim: int) -> Tensor:
    return torch.stack(list(islice(recurrence(matrix.__matmul__, x), count)), dim)


class _Terms(torch.autograd.Function):
    """The recurrence, with Clenshaw's as its gradient. That saves nothing, and takes half of autograd's passes."""

    @staticmethod
    def forward(ctx: Any, matrix: SparseMatrix, x: Tensor, count: int, dim: int) -> Tensor:
        ctx.matrix, ctx.dim = matrix, dim
        return _recurrence(matrix, x, count, dim)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, None, None]:
        transpose, (*grads, total), later = ctx.matrix.T, grad.unbind(ctx.dim), None
        total = total.contiguous()
        while grads:
            step = transpose @ total
            torch.add(grads.pop(), step, alpha=2 if grads else 1, out=step)
            total, later = step if later is None else step.sub_(later), total
        return None, total, None, None
