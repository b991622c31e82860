"""Layers for (B, C, H, W) tensors of any size. They are not specific to retinal images."""

from retina_nets.layers.ams_conv import AMSConv
from retina_nets.layers.attention import MHSA, DualInputMHSA
from retina_nets.layers.conv_block import ConvBlock
from retina_nets.layers.conversion import convert_to_deformable
from retina_nets.layers.deform_conv import DeformConv, ModulatedDeformConv
from retina_nets.layers.fusion import fuse_conv_blocks
from retina_nets.layers.gct import GCT
from retina_nets.layers.mafb import MAFB
from retina_nets.layers.parameters import ParameterSettings

__all__ = [
    "GCT",
    "MAFB",
    "MHSA",
    "AMSConv",
    "ConvBlock",
    "DeformConv",
    "DualInputMHSA",
    "ModulatedDeformConv",
    "ParameterSettings",
    "convert_to_deformable",
    "fuse_conv_blocks",
]
