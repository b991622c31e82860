"""Registration of kernels as torch operators."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor


def register_operator(
    name: str,
    reference: Callable[..., Tensor],
    output_shape: Callable[..., Sequence[int]],
    get_forward: Callable[[], Callable[..., Tensor]],
    get_backward: Callable[[], Callable[..., Sequence[Tensor | None]]] | None,
    *,
    device_types: Sequence[str] = ("cpu",),
    has_fused_relu: bool = False,
) -> Callable[..., Tensor]:
    """Define and return `torch.ops.retina_nets.<name>`, with autograd and `torch.compile` support.

    Args:
        name: The operator's name.
        reference: The same function in plain torch. It gives the schema and second derivatives.
        output_shape: Maps the arguments to the shape of the output.
        get_forward: Returns `forward(*arguments)`, whose output is channels-last. The indirection
            defers the import of Numba or Triton to the first call.
        get_backward: Returns `backward(grad_output, needs_input_grad, *arguments)`, which lists
            the gradients of the leading arguments, with None allowed for those not required.
            None defines an operator for tensors that do not require a gradient.
        device_types: The devices that the kernels run on.
        has_fused_relu: The last argument enables a ReLU on the output. Its gradient is applied
            before `backward` is called.
    """
    schema = torch.library.infer_schema(reference, mutates_args=())
    parameters = schema[1 : schema.rindex(") ->")]
    forward_name, backward_name = f"retina_nets::{name}", f"retina_nets::{name}_backward"
    # `torch.library.custom_op` imports dynamo on the first call, which takes a second.
    torch.library.define(forward_name, schema)
    torch.library.define(
        backward_name, f"(Tensor grad_output, bool[] needs_input_grad, {parameters}) -> Tensor[]"
    )
    backward_operator = getattr(torch.ops.retina_nets, f"{name}_backward").default

    def run_forward(*arguments: Any) -> Tensor:
        return get_forward()(*arguments)

    def run_backward(grad_output: Tensor, needs_input_grad: list[bool], *arguments: Any) -> Any:
        assert get_backward is not None
        grad_inputs: Any = get_backward()(grad_output, needs_input_grad, *arguments)
        return [
            grad.contiguous(memory_format=_get_memory_format(grad.dim()))
            for grad in compress(grad_inputs, needs_input_grad)
        ]

    def fake_forward(*arguments: Any) -> Tensor:
        return _allocate_like(arguments[0], output_shape(*arguments))

    def fake_backward(_grad_output: Tensor, needs_input_grad: list[bool], *arguments: Any) -> Any:
        return [_allocate_like(x, x.shape) for x in compress(arguments, needs_input_grad)]

    def setup_context(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
        tensors = [value if isinstance(value, Tensor) else None for value in inputs]
        ctx.constants = [None if isinstance(value, Tensor) else value for value in inputs]
        ctx.save_for_backward(*tensors, output if has_fused_relu and inputs[-1] else None)

    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        *tensors, relu_output = ctx.saved_tensors
        needs_input_grad = ctx.needs_input_grad[: len(tensors)]
        create_graph = torch.is_grad_enabled()  # Only `reference` has a second derivative.
        # The views separate the gradients of a tensor that is passed as two arguments.
        arguments = [
            constant if tensor is None else tensor.view_as(tensor) if create_graph else tensor
            for tensor, constant in zip(tensors, ctx.constants, strict=True)
        ]
        if create_graph:
            inputs = list(compress(arguments, needs_input_grad))
            grads = torch.autograd.grad(
                reference(*arguments), inputs, grad_output, create_graph=True
            )
        else:
            if relu_output is not None:
                grad_output = grad_output * (relu_output > 0)
            grads = backward_operator(grad_output, needs_input_grad, *arguments)
        grad_inputs = iter(grads)
        return tuple([next(grad_inputs) if required else None for required in needs_input_grad])

    torch.library.impl(forward_name, device_types, run_forward)
    torch.library.impl(backward_name, device_types, run_backward)
    torch.library.register_fake(forward_name, fake_forward)
    torch.library.register_fake(backward_name, fake_backward)
    if get_backward is not None:
        torch.library.register_autograd(forward_name, backward, setup_context=setup_context)
    operator: Callable[..., Tensor] = getattr(torch.ops.retina_nets, name).default
    return operator


def _get_memory_format(dimension_count: int) -> torch.memory_format:
    return torch.channels_last if dimension_count == 4 else torch.contiguous_format


def _allocate_like(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    memory_format = _get_memory_format(len(shape))
    return torch.empty(shape, dtype=tensor.dtype, device=tensor.device, memory_format=memory_format)
