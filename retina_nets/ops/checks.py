"""Shape checks that operators, layers and networks share."""

from torch import Tensor

from retina_nets.errors import RetinaNetsError
from retina_nets.ops.tracing import register_fx_leaf


@register_fx_leaf
def check_nchw_shape(name: str, tensor: Tensor, channels: int | None = None) -> None:
    """Raise unless `tensor` has shape (B, channels, H, W)."""
    if tensor.dim() != 4 or (channels is not None and tensor.shape[1] != channels):
        raise RetinaNetsError(
            f"{name} must have shape (B, {channels or 'C'}, H, W), not {tuple(tensor.shape)}"
        )


@register_fx_leaf
def check_concat_shapes(*inputs: Tensor, channels: int) -> None:
    """Raise unless `inputs` concatenate to shape (B, channels, H, W)."""
    first = inputs[0].shape
    if (
        any(x.dim() != 4 or x.shape[0] != first[0] or x.shape[2:] != first[2:] for x in inputs)
        or sum([x.shape[1] for x in inputs]) != channels
    ):
        shapes = " and ".join([str(tuple(x.shape)) for x in inputs])
        raise RetinaNetsError(
            f"inputs must concatenate to shape (B, {channels}, H, W), but have shapes {shapes}"
        )
