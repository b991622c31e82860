"""`scaled_dot_product_attention` with the derivatives that its fused kernels lack."""

from itertools import compress
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from retina_nets.ops.dispatch import is_tracing_for_export, is_transform_active


def compute_attention(query: Tensor, key: Tensor, value: Tensor, key_mask: Tensor) -> Tensor:
    """Return `softmax(query @ key.mT) @ value` over the keys where `key_mask` is true.

    The logits are not stored, except in export and for forward-mode and second derivatives.
    """
    if is_transform_active() or is_tracing_for_export():
        return apply_softmax(query @ key.mT, value, key_mask)
    # The fused kernels require one depth for all operands, and a multiple of 8.
    value_depth, depth = value.shape[3], (query.shape[3] + 7) // 8 * 8
    query, key, value = (
        F.pad(x, (0, depth - x.shape[3])).contiguous() for x in (query, key, value)
    )
    output = F.scaled_dot_product_attention(query, key, value, key_mask, scale=1.0)
    if output.requires_grad and not torch.compiler.is_compiling():
        output = _SecondDerivative.apply(output, query, key, value, key_mask)
    return output[..., :value_depth]


def apply_softmax(logits: Tensor, value: Tensor, key_mask: Tensor) -> Tensor:
    """Return `softmax(logits) @ value` over the keys where `key_mask` is true."""
    return logits.masked_fill(~key_mask, -torch.inf).softmax(-1).to(value.dtype) @ value


class _SecondDerivative(torch.autograd.Function):
    """The identity on `output`. With `create_graph`, its backward pass bypasses the fused one."""

    @staticmethod
    def forward(ctx: Any, output: Tensor, *operands: Tensor) -> Tensor:
        ctx.save_for_backward(*operands)
        return output.view_as(output)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        if not torch.is_grad_enabled():
            return grad_output, None, None, None, None
        query, key, value, key_mask = ctx.saved_tensors
        output = apply_softmax(query @ key.mT, value, key_mask)
        inputs = list(compress(ctx.saved_tensors, ctx.needs_input_grad[1:]))
        grads = iter(torch.autograd.grad(output, inputs, grad_output, create_graph=True))
        return None, *(next(grads) if required else None for required in ctx.needs_input_grad[1:])
