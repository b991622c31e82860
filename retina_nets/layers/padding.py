"""The `padding` argument of the deformable layers."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from retina_nets.errors import RetinaNetsError
from retina_nets.ops.tracing import register_fx_leaf
from retina_nets.utils.validation import parse_pair, validate_choice


def resolve_padding(
    padding: int | Sequence[int] | str, kernel_size: Sequence[int], dilation: Sequence[int]
) -> tuple[int, int]:
    """Return the symmetric padding for each axis. `tf_same` has none: see `pad_tf_same`."""
    if not isinstance(padding, str):
        return parse_pair("padding", padding, 0)
    validate_choice("padding", padding, ("same", "tf_same", "valid"))
    if padding != "same":
        return 0, 0
    total_y, total_x = ((size - 1) * step for size, step in zip(kernel_size, dilation, strict=True))
    if total_y % 2 or total_x % 2:
        raise RetinaNetsError(
            f"padding='same' is asymmetric for kernel_size={kernel_size}: use 'tf_same' or integers"
        )
    return total_y // 2, total_x // 2


@register_fx_leaf
def pad_tf_same(
    x: Tensor, kernel_size: Sequence[int], stride: Sequence[int], dilation: Sequence[int]
) -> Tensor:
    """Pad as TensorFlow's `SAME` does, so that the output size is `ceil(size / stride)`."""
    padding = []
    for axis in (1, 0):
        kernel_span = (kernel_size[axis] - 1) * dilation[axis] + 1
        total = max(kernel_span - 1 - (x.shape[2 + axis] - 1) % stride[axis], 0)
        padding += [total // 2, total - total // 2]
    return F.pad(x, padding)
