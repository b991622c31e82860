"""Execution of a network on a cropped photo."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from retina_nets.data.arrays import ImageArray
from retina_nets.data.geometry import FovCrop
from retina_nets.data.preprocessing import normalize, to_chw_tensor
from retina_nets.errors import RetinaNetsError
from retina_nets.inference.batching import DynamicBatcher
from retina_nets.inference.fovea import Thumbnail, locate_fovea
from retina_nets.layers.fusion import fuse_conv_blocks
from retina_nets.models.base import SegmentationModel
from retina_nets.models.external import ExternalModel, to_segmentation_model
from retina_nets.models.fovea import FoveaNetwork
from retina_nets.utils.modules import evaluation_mode

_FLIP_DIMS = (2,), (3,), (2, 3)


class Predictor:
    """Maps crops to sigmoid outputs with a model in eval mode. Several threads may share it."""

    def __init__(self, model: SegmentationModel, flips: bool = False) -> None:
        self.model, self._flips = model, flips
        self.quality_calibration = model.quality_calibration
        self._network = fuse_conv_blocks(model)
        self._parameter = next(model.parameters(), torch.empty(0))
        self.device = self._parameter.device
        self._run: Callable[[Tensor], Tensor] = self._compute_sigmoids
        if self.device.type != "cpu":
            self._run = DynamicBatcher(self._compute_sigmoids)

    def predict_sigmoids(self, crop: FovCrop) -> ImageArray:
        """Return the (classes, h, w) float32 sigmoid outputs."""
        image = normalize(crop, self.model.preprocessing, self.model.in_channels)
        try:
            # With the zero stride of `image[None]`, torch would not recognize channels-last.
            sigmoids = self._run(to_chw_tensor(image.reshape(1, *image.shape)))[0].numpy()
        except torch.OutOfMemoryError as error:
            raise RetinaNetsError(
                f"{self.device} ran out of memory at a working size of "
                f"{image.shape[1]}x{image.shape[0]}: decrease working_diameter, or use the CPU"
            ) from error
        if np.isnan(sigmoids).any():
            raise RetinaNetsError("The network's output is NaN: its weights are corrupt.")
        return sigmoids

    def locate_fovea(self, crop: FovCrop, vessel: ImageArray) -> tuple[float, float] | None:
        """Return the fovea's (x, y) in the photo, if the model has a network that finds it."""
        network = getattr(self.model, "fovea_network", None)
        if not isinstance(network, FoveaNetwork) or not network.is_trained:
            return None
        return locate_fovea(
            self._network.get_submodule("fovea_network"), Thumbnail.from_crop(crop, vessel)
        )

    @torch.inference_mode()
    def _compute_sigmoids(self, images: Tensor) -> Tensor:
        images = images.to(self._parameter)
        sigmoids: Tensor = self._network(images).float().sigmoid()
        if self._flips:
            for dims in _FLIP_DIMS:
                sigmoids += self._network(images.flip(dims)).flip(dims).float().sigmoid()
            sigmoids /= len(_FLIP_DIMS) + 1
        return sigmoids.cpu()


@contextmanager
def prepare_for_inference(network: nn.Module, flips: bool = False) -> Iterator[Predictor]:
    """Yield a `Predictor` for a trained network, and restore the network's mode afterwards."""
    model = to_segmentation_model(network)
    if not model.is_trained:
        raise RetinaNetsError(
            "This network was never trained. Pass pretrained=True to create_model, or train it."
        )
    if isinstance(model, ExternalModel) and not model.has_preprocessing:
        warnings.warn(
            f"{model.name} has no attribute `preprocessing`, so its input is that of "
            "Preprocessing(). If it was trained on other input, pass `evaluate` a function.",
            stacklevel=4,
        )
    with evaluation_mode(model):
        yield Predictor(model, flips)
