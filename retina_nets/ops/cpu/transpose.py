"""A channels-last copy of a contiguous tensor."""

from collections.abc import Sequence

from torch import Tensor

from retina_nets.ops.cpu.runtime.arrays import copy_to_nhwc, to_nchw_tensor
from retina_nets.ops.cpu.runtime.buffer_pool import allocate_empty


def forward(x: Tensor) -> Tensor:
    output = allocate_empty(len(x), *x.shape[2:], x.shape[1])
    copy_to_nhwc(output, x)
    return to_nchw_tensor(output)


def backward(grad_output: Tensor, _needs_input_grad: Sequence[bool], _x: Tensor) -> list[Tensor]:
    return [forward(grad_output)]
