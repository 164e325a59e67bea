"""Registers the functions under `torch.ops.with_torch`, where autograd and `torch.compile` can use them."""

from typing import Any

import torch
from torch import Tensor

from . import _native

matmul = _native.register(_native.matmul, lambda a, b: a.new_empty(a.shape[0], b.shape[1]))
linear_gelu = _native.register(_native.linear_gelu, lambda x, weight, bias: x.new_empty(x.shape[0], weight.shape[0]))
linear_int4 = _native.register(_native.linear_int4, lambda x, _, outputs: x.new_empty(x.shape[0], outputs))
experts = _native.register(_native.experts, lambda x, *_: x.new_empty(x.shape))


def save_inputs(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    x, weight, bias = ctx.saved_tensors
    # The fused kernel never stores what goes into GELU, so it is computed again.
    inner = torch.ops.aten.gelu_backward(gradient, matmul(x, weight.T) + bias, approximate="tanh")
    return matmul(inner, weight), matmul(inner.T, x), inner.sum(0)


linear_gelu.register_autograd(backward, setup_context=save_inputs)
