"""An adapter that gives any `nn.Module` the interface of `SegmentationModel`."""

from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from retina_nets.data.preprocessing import Preprocessing
from retina_nets.errors import RetinaNetsError
from retina_nets.models.base import SegmentationModel
from retina_nets.ops.resample import crop_or_pad
from retina_nets.ops.windows import divide_ceil
from retina_nets.utils.modules import evaluation_mode

_SIZE_MULTIPLE = 32  # The largest stride of common encoders
_METADATA = "preprocessing", "class_names", "class_parents", "seen_photos", "_provenance"


class ExternalModel(SegmentationModel):
    """Wraps a third-party network that maps images to logits of the same size.

    The input is zero-padded to a multiple of 32 pixels, and the output is cropped. The network's
    attributes `preprocessing`, `class_names`, `class_parents` and `seen_photos` are used if it has
    them. A saved `model.safetensors` holds the network's own state dict.
    """

    def __new__(cls, *_args: Any) -> Self:
        return super().__new__(cls)  # The network is not JSON data, so it is not recorded.

    def __init__(self, network: nn.Module) -> None:
        convolutions = (getattr(module, "in_channels", None) for module in network.modules())
        in_channels = next(filter(None, convolutions), 3)
        class_names = getattr(network, "class_names", ())
        super().__init__(in_channels, len(class_names) or _count_classes(network, in_channels))
        self.network, self.name, self.training = network, type(network).__name__, network.training
        self.has_preprocessing = isinstance(getattr(network, "preprocessing", None), Preprocessing)
        for name in _METADATA[0 if self.has_preprocessing else 1 :]:
            setattr(self, name, getattr(network, name, getattr(self, name)))

    @property
    def is_trained(self) -> bool:
        """Always true, since there is no way to tell."""
        return True

    def export_metadata(self) -> None:
        """Store the preprocessing, the classes, the seen photos and the history in the network."""
        for name in _METADATA:
            setattr(self.network, name, getattr(self, name))

    def forward(self, image: Tensor) -> Tensor:
        height, width = image.shape[2:]
        size = (divide_ceil(length, _SIZE_MULTIPLE) * _SIZE_MULTIPLE for length in (height, width))
        padded = crop_or_pad(image, *size).clone(memory_format=torch.contiguous_format)
        return crop_or_pad(_compute_logits(self.network, padded), height, width)

    def _get_checkpoint_state(self) -> Mapping[str, Tensor]:
        return self.network.state_dict()


def to_segmentation_model(model: object) -> SegmentationModel:
    """Return `model`, wrapped in an `ExternalModel` if it is another kind of `nn.Module`."""
    if isinstance(model, SegmentationModel):
        return model
    if not isinstance(model, nn.Module):
        raise RetinaNetsError(
            f"model must be an nn.Module, such as one from create_model, not {model!r:.60}"
        )
    return ExternalModel(model)


def _count_classes(network: nn.Module, in_channels: int) -> int:
    image = torch.zeros(1, in_channels, 2 * _SIZE_MULTIPLE, 2 * _SIZE_MULTIPLE)
    with evaluation_mode(network), torch.no_grad():
        return _compute_logits(network, image.to(next(network.parameters(), image))).shape[1]


def _compute_logits(network: nn.Module, image: Tensor) -> Tensor:
    logits = network(image)
    if not isinstance(logits, Tensor) or logits.dim() != 4 or logits.shape[2:] != image.shape[2:]:
        actual = tuple(logits.shape) if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        raise RetinaNetsError(
            f"{type(network).__name__} must return logits (B, classes, H, W), but returned "
            f"{actual} for an input of shape {tuple(image.shape)}"
        )
    return logits
