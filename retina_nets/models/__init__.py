"""The networks, their shared base, and the registry."""

from retina_nets.models.base import SegmentationModel
from retina_nets.models.dt_net import DTNet
from retina_nets.models.dunet import DUNet
from retina_nets.models.factory import create_model, from_pretrained, list_pretrained
from retina_nets.models.ma_dunet import MADUNet
from retina_nets.models.registry import list_models, register_model
from retina_nets.models.unet import UNet

__all__ = [
    "DTNet",
    "DUNet",
    "MADUNet",
    "SegmentationModel",
    "UNet",
    "create_model",
    "from_pretrained",
    "list_models",
    "list_pretrained",
    "register_model",
]
