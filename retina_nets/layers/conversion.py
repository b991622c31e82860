"""In-place replacement of a network's convolutions by deformable ones."""

from collections.abc import Iterator

from torch import nn

from retina_nets.errors import RetinaNetsError
from retina_nets.layers.deform_conv import DeformConv, ModulatedDeformConv


def convert_to_deformable[M: nn.Module](
    module: M, modulated: bool = True, *, offset_groups: int = 1
) -> M:
    """Replace every `nn.Conv2d` in `module` that is larger than 1x1 by a deformable layer.

    The output, the modes and the `requires_grad` flags stay the same, and a second call changes
    nothing. Create the optimizer afterwards, with `get_parameter_groups`.

    Args:
        module: A network or a part of one. It is modified in place.
        modulated: Use `ModulatedDeformConv` instead of `DeformConv`.
        offset_groups: Passed to each new layer.

    Returns:
        `module`.

    Raises:
        RetinaNetsError: A convolution cannot be converted. Nothing has been replaced.

    Example:
        >>> network = convert_to_deformable(nn.Sequential(nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 1)))
        >>> [type(layer).__name__ for layer in network]
        ['ModulatedDeformConv', 'Conv2d']
    """
    if isinstance(module, nn.Conv2d):
        raise RetinaNetsError("A single convolution cannot be replaced in place: use `from_conv`")
    layer_type = ModulatedDeformConv if modulated else DeformConv
    convolutions = list(_find_convolutions(module, ""))
    replacements: dict[nn.Conv2d, DeformConv] = {}
    for path, conv in convolutions:
        try:
            replacements[conv] = layer_type.from_conv(conv, offset_groups)
        except RetinaNetsError as error:
            raise RetinaNetsError(f"Cannot convert {path!r}: {error}") from None
    for path, conv in convolutions:
        module.set_submodule(path, replacements[conv])
    return module


def _find_convolutions(module: nn.Module, prefix: str) -> Iterator[tuple[str, nn.Conv2d]]:
    if isinstance(module, DeformConv):
        return
    for name, child in module._modules.items():  # `named_children` omits repeated modules.
        if isinstance(child, nn.Conv2d):
            if child.kernel_size != (1, 1):
                yield prefix + name, child
        elif child is not None:
            yield from _find_convolutions(child, f"{prefix}{name}.")
