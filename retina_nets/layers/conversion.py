"""In-place replacement of a network's convolutions by deformable ones."""

import warnings
from collections.abc import Iterator

import numpy as np
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from retina_nets.errors import RetinaNetsError
from retina_nets.layers.ams_conv import AMSConv
from retina_nets.layers.deform_conv import DeformConv, ModulatedDeformConv


def convert_to_deformable[M: nn.Module](
    module: M, modulated: bool = True, *, offset_groups: int = 1
) -> M:
    """Replace every `nn.Conv2d` in `module` that is larger than 1x1 by a deformable layer.

    The output, the modes, the `requires_grad` flags and tied weights stay the same, and a second
    call changes nothing. Create the optimizer afterwards, with `get_parameter_groups`.

    Args:
        module: A network or a part of one. It is modified in place.
        modulated: Use `ModulatedDeformConv` instead of `DeformConv`.
        offset_groups: Passed to each new layer.

    Returns:
        `module`.

    Raises:
        RetinaNetsError: A convolution cannot be converted. Nothing has been replaced.

    Warns:
        UserWarning: Convolutions of another kind, such as transposed ones, are left as they are.

    Example:
        >>> network = convert_to_deformable(nn.Sequential(nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 1)))
        >>> [type(layer).__name__ for layer in network]
        ['ModulatedDeformConv', 'Conv2d']
    """
    if isinstance(module, nn.Conv2d):
        raise RetinaNetsError("A single convolution cannot be replaced in place: use `from_conv`")
    layer_type = ModulatedDeformConv if modulated else DeformConv
    convolutions = dict(_find_convolutions(module, ""))
    convertible = {path: conv for path, conv in convolutions.items() if isinstance(conv, nn.Conv2d)}
    unconverted_parameters = {
        parameter
        for child in set(module.modules()) - set(convertible.values())
        for parameter in child.parameters(recurse=False)
    }
    replacements: dict[nn.Conv2d, DeformConv] = {}
    weights: dict[Tensor, nn.Parameter] = {}
    for path, conv in convertible.items():
        try:
            layer = replacements[conv] = layer_type.from_conv(conv, offset_groups)
        except RetinaNetsError as error:
            raise RetinaNetsError(f"Cannot convert {path!r}: {error}") from None
        # A modulated layer has twice the weight, so only other modulated layers can share it.
        if modulated and conv.weight in unconverted_parameters:
            raise RetinaNetsError(
                f"Cannot convert {path!r}: its weight is tied to a module that is not converted. "
                "Pass modulated=False"
            )
        layer.weight = weights.setdefault(conv.weight, layer.weight if modulated else conv.weight)  # type: ignore[arg-type]
        layer.bias = conv.bias  # type: ignore[assignment]
    if skipped := [
        f"{path} ({type(conv).__name__})"
        for path, conv in convolutions.items()
        if path not in convertible
    ]:
        warnings.warn(f"Only nn.Conv2d is converted, so not {', '.join(skipped)}", stacklevel=2)
    for path, conv in convertible.items():
        module.set_submodule(path, replacements[conv])
    return module


def _find_convolutions(module: nn.Module, prefix: str) -> Iterator[tuple[str, nn.Module]]:
    """Yield the descendants of `module` that are spatial convolutions, but not deformable."""
    if isinstance(module, DeformConv):
        return
    for name, child in module._modules.items():  # `named_children` omits repeated modules.
        if child is None or isinstance(child, DeformConv):
            continue
        if _is_spatial_convolution(child):
            yield prefix + name, child
        else:
            yield from _find_convolutions(child, f"{prefix}{name}.")


def _is_spatial_convolution(module: nn.Module) -> bool:
    weight = getattr(module, "weight", None)
    if not isinstance(weight, Tensor):
        return isinstance(module, AMSConv)
    if hasattr(module, "kernel_size"):
        return bool(np.prod(module.kernel_size) > 1)  # type: ignore[arg-type]
    return not is_lazy(weight) and weight.shape[2:].numel() > 1
