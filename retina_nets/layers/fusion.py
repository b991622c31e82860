"""Folding of BatchNorm and ReLU into convolutions, as a separate step before inference."""

import torch
from torch import Tensor, nn

from retina_nets.layers.conv import Conv2d
from retina_nets.layers.conv_block import ConvBlock
from retina_nets.layers.deform_conv import DeformConv, ModulatedDeformConv
from retina_nets.layers.hooks import has_forward_hooks, has_global_forward_hooks
from retina_nets.ops.conv import concatenate_channels, conv3x3


def fuse_conv_blocks[M: nn.Module](model: M) -> M:
    """Return a view of `model` for inference, in which each `ConvBlock` is a single operator.

    `model` is not modified. The view has a snapshot of the blocks' weights, and shares all other
    modules. Blocks in training mode, or with a replaced, pruned or parametrized child, stay as they
    are, and so does every module that has a hook.

    Example:
        >>> block, x = ConvBlock(3, 8).eval(), torch.randn(1, 3, 9, 9)
        >>> torch.allclose(fuse_conv_blocks(block)(x), block(x), atol=1e-4)
        True
    """
    if has_global_forward_hooks():
        return model
    return _fuse_module(model)  # type: ignore[return-value]


def _fuse_module(module: nn.Module) -> nn.Module:
    if not module._modules or has_forward_hooks(module):
        return module
    if type(module) is ConvBlock:
        return _FusedConvBlock(module) if _is_fusable(module) else module
    children = {
        name: None if child is None else _fuse_module(child)
        for name, child in module._modules.items()
    }
    if children == module._modules:
        return module
    view = object.__new__(type(module))
    vars(view).update(vars(module), _modules=children)
    return view


def _is_fusable(block: ConvBlock) -> bool:
    conv, norm = block.conv, block.norm
    is_plain_conv = type(conv) is Conv2d and conv.is_default_geometry
    return (
        (is_plain_conv or type(conv) in (DeformConv, ModulatedDeformConv))
        and type(norm) is nn.BatchNorm2d
        and norm.affine
        and norm.running_mean is not None
        and not (norm.training or has_forward_hooks(conv) or has_forward_hooks(norm))
    )


class _FusedConvBlock(nn.Module):
    weight: Tensor
    bias: Tensor

    @torch.no_grad()
    def __init__(self, block: ConvBlock) -> None:
        super().__init__()
        self.conv, norm = block.conv, block.norm
        assert isinstance(self.conv, Conv2d | DeformConv)
        assert norm.running_mean is not None
        assert norm.running_var is not None
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        mean = norm.running_mean if self.conv.bias is None else norm.running_mean - self.conv.bias
        self.register_buffer("weight", self.conv.weight * scale[:, None, None, None])
        self.register_buffer("bias", norm.bias - mean * scale)

    def forward(self, *inputs: Tensor) -> Tensor:
        if isinstance(self.conv, DeformConv):
            x = concatenate_channels(inputs)
            return self.conv.apply_weights(x, self.weight, self.bias, relu=True)
        return conv3x3(inputs, self.weight, self.bias, relu=True)
