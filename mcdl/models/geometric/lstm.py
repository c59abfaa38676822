"""ReLU layer, LSTM cell and tanh layer as one operation, for very many nodes and few features.

The gradient is written by hand, because autograd's spends most of its time moving memory. Tensors are (features,
nodes), so that every gate is one contiguous block. Every tanh is 2σ(2a) − 1: all gates then share one sigmoid, which
on many CPUs is also several times faster than torch's tanh.

The `sigmoid` cell is that of Monti et al.'s notebooks. It has a sigmoid for each of the LSTM's two tanh, and the last
layer reads the cell state in place of the hidden one.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

aten = torch.ops.aten
_sigmoid_backward, _tanh_backward = aten.sigmoid_backward.grad_input, aten.tanh_backward.grad_input


def plain_step(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    """From x (n, a) to the output (b, n) and the next hidden and cell states (f, n). `FusedStep.apply` equals this.

    It takes x; the ReLU layer's weight (f, a) and bias (f, 1 or n); the states, which are None at first; the LSTM's
    weight (4f, 1 + 2f); the tanh layer's weight (b, f) and bias (b,); and whether the cell is the `sigmoid` one.
    """
    x, first, bias, hidden, cell, weight, last, last_bias, sigmoid = arguments
    features = (first @ x.T + bias).relu()
    if cell is None:
        hidden = cell = torch.zeros_like(features)
    enter, leave, candidate, forget = (weight @ torch.cat([torch.ones_like(features[:1]), features, hidden])).chunk(4)
    cell = forget.sigmoid() * cell + enter.sigmoid() * (candidate.sigmoid() if sigmoid else (candidate / 2).tanh())
    hidden = leave.sigmoid() * (cell.sigmoid() if sigmoid else cell.tanh())
    return (last @ (cell if sigmoid else hidden) + last_bias[:, None]).tanh(), hidden, cell


class FusedStep(torch.autograd.Function):
    """`plain_step`, in less time and memory."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
        x, first, bias, hidden, cell, weight, last, last_bias, sigmoid = arguments
        width, minus_one = len(first), x.new_full((), -1)
        inputs = x.new_empty(1 + width if cell is None else 1 + 2 * width, len(x))
        inputs[0] = 1
        torch.add(_matmul(first, x.T), bias, out=inputs[1 : 1 + width]).relu_()
        if cell is not None:
            inputs[1 + width :] = hidden

        gates = _matmul(weight[:, : len(inputs)], inputs).sigmoid_()
        enter, leave, candidate, forget = gates.chunk(4)
        if not sigmoid:
            torch.add(minus_one, candidate, alpha=2, out=candidate)
        new_cell = enter * candidate if cell is None else (enter * candidate).addcmul_(forget, cell)
        squashed = new_cell.sigmoid() if sigmoid else (new_cell + new_cell).sigmoid_()
        hidden = leave * (squashed if sigmoid else torch.add(minus_one, squashed, alpha=2, out=squashed))

        ctx.sigmoid, read = sigmoid, new_cell if sigmoid else hidden
        output = torch.addmm(last_bias[:, None], last, read, beta=2, alpha=2).sigmoid_()
        torch.add(minus_one, output, alpha=2, out=output)
        ctx.save_for_backward(x, first, inputs, weight, gates, cell, squashed, read, last, output)
        return output, hidden, new_cell

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, by_output: Tensor, by_hidden: Tensor, by_cell: Tensor) -> tuple[Tensor | None, ...]:
        x, first, inputs, weight, gates, cell, squashed, read, last, output = ctx.saved_tensors
        width = len(first)
        by_output = _tanh_backward(by_output, output, grad_input=torch.empty_like(output))
        if ctx.sigmoid:
            by_hidden, by_cell = by_hidden.clone(), torch.addmm(by_cell, last.T, by_output)
        else:
            by_hidden = torch.addmm(by_hidden, last.T, by_output)
        slope = _sigmoid_backward if ctx.sigmoid else _tanh_backward

        enter, leave, candidate, forget = gates.chunk(4)
        by_gates = torch.empty_like(gates)
        by_enter, by_leave, by_candidate, by_forget = by_gates.chunk(4)
        _sigmoid_backward(by_hidden, leave, grad_input=by_leave).mul_(squashed)
        by_cell = torch.addcmul(by_cell, slope(by_hidden, squashed, grad_input=by_hidden), leave, out=by_hidden)
        _sigmoid_backward(by_cell, enter, grad_input=by_enter).mul_(candidate)
        slope(by_cell, candidate, grad_input=by_candidate).mul_(enter if ctx.sigmoid else enter / 2)
        if cell is None:
            by_forget.zero_()
        else:
            _sigmoid_backward(by_cell, forget, grad_input=by_forget).mul_(cell)
        by_inputs, by_weight = _matmul(weight[:, 1 : len(inputs)].T, by_gates), _matmul(inputs, by_gates.T).T

        by_features = aten.threshold_backward.default(by_inputs[:width], inputs[1 : 1 + width], 0)
        by_first = _matmul(first.T, by_features).T if ctx.needs_input_grad[0] else None, _matmul(by_features, x)
        by_last = by_output @ read.T, by_output.sum(1), None
        if cell is None:
            return *by_first, by_features, None, None, F.pad(by_weight, (0, width)), *by_last
        return *by_first, by_features, by_inputs[width:], by_cell.mul_(forget), by_weight, *by_last


def _matmul(a: Tensor, b: Tensor) -> Tensor:
    """a @ b. Large products go to oneDNN, which on AMD processors is twice as fast as torch's BLAS."""
    suits = b.numel() > 2**14 and b.is_cpu and b.dtype == torch.float32 and (b.is_contiguous() or b.T.is_contiguous())
    if suits and torch.backends.mkldnn.is_available():
        return torch.ops.mkldnn._linear_pointwise.default(a, b.T, None, "none", [], "")
    return a @ b
