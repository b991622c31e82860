"""The weights' preprocessing, for a user's own loop."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from retina_nets.data.arrays import ImageArray, ImageLike
from retina_nets.data.binary_labels import read_mask
from retina_nets.data.geometry import FovCrop
from retina_nets.data.preprocessing import Preprocessing, frame_photo, normalize, to_chw_tensor
from retina_nets.errors import ImageError, RetinaNetsError
from retina_nets.inference.postprocessing import clear_glare
from retina_nets.models.external import to_segmentation_model
from retina_nets.utils.validation import validate_choice


@dataclass(frozen=True)
class PreprocessedSample:
    """Aligned float32 tensors of a photo's field of view, at working size.

    Attributes:
        image: The network's input, (C, h, w).
        label: The coverage of each pixel by each class, (classes, h, w), or None.
        fov: 1 inside the field of view and 0 outside, (1, h, w).
    """

    image: Tensor
    label: Tensor | None
    fov: Tensor
    _crop: FovCrop = field(repr=False)
    _class_names: list[str] = field(repr=False)
    _preprocessing: Preprocessing = field(repr=False)

    def restore(self, probability: Tensor | ImageArray) -> ImageArray:
        """Resize a (..., h, w) probability to an (..., H, W) array at the size of the photo.

        Raises:
            RetinaNetsError: It has another size, or has values outside 0 to 1, as logits do.
        """
        array = torch.as_tensor(probability).float().numpy(force=True)
        if array.shape[-2:] != self.fov.shape[1:]:
            raise RetinaNetsError(
                f"probability must have shape (..., {self.fov.shape[1]}, {self.fov.shape[2]}), "
                f"not {array.shape}"
            )
        if not 0 <= array.min() <= array.max() <= 1:
            raise RetinaNetsError(
                f"probability ranges from {array.min():.3g} to {array.max():.3g}: apply a sigmoid"
            )
        planes = array.reshape(-1, *array.shape[-2:])
        cleared = list(planes)
        if len(planes) == len(self._class_names):
            cleared = [
                *clear_glare(self._crop, planes, self._class_names, self._preprocessing).values()
            ]
        restored = np.stack(list(map(self._crop.resize_to_original, cleared)))
        return restored.reshape(*array.shape[:-2], *restored.shape[1:])


def preprocess(
    model: nn.Module,
    photo: ImageLike,
    *,
    label: ImageLike | Mapping[str, ImageLike] | None = None,
    fov: ImageLike | None = None,
    diameter: float | None = None,
) -> PreprocessedSample:
    """Convert a photo, and optionally its label, to the tensors that `model` was trained on.

    Args:
        model: The network, whose `preprocessing` and `in_channels` apply.
        photo: As in `predict`, like `fov` and `diameter`.
        label: A binary label of the photo's size, a (classes, H, W) array of labels, or a mapping
            from each of the model's class names to a label.

    Returns:
        The aligned tensors, and a method `restore` that maps an output back to the photo.

    Raises:
        ImageError: The photo or the label cannot be used, or their sizes differ.

    Example:
        >>> from retina_nets import create_model
        >>> model = create_model("dt_net", pretrained=True)
        >>> sample = preprocess(model, "examples/retina.jpg")
        >>> sample.restore(model(sample.image[None]).sigmoid()[0, 0]).shape
        (1411, 1411)
    """
    network = to_segmentation_model(model)
    crop = frame_photo(photo, network.preprocessing, fov, diameter)
    image = to_chw_tensor(normalize(crop, network.preprocessing, network.in_channels))
    target = None if label is None else _resize_labels(crop, label, network.class_names)
    fov_mask = torch.from_numpy(crop.fov_mask)[None].float()
    return PreprocessedSample(
        image, target, fov_mask, crop, network.class_names, network.preprocessing
    )


def create_transform(model: nn.Module) -> Callable[[ImageLike], Tensor]:
    """Return a picklable function from a photo to `preprocess(model, photo).image`."""
    network = to_segmentation_model(model)
    return partial(_transform_photo, network.preprocessing, network.in_channels)


def _transform_photo(preprocessing: Preprocessing, channels: int, photo: ImageLike) -> Tensor:
    return to_chw_tensor(normalize(frame_photo(photo, preprocessing), preprocessing, channels))


def _resize_labels(
    crop: FovCrop, label: ImageLike | Mapping[str, ImageLike], class_names: list[str]
) -> Tensor:
    sources: list[ImageLike]
    if isinstance(label, Mapping):
        for name in label:
            validate_choice("class", name, class_names)
        if missing := [name for name in class_names if name not in label]:
            raise RetinaNetsError(f"label lacks the classes {missing}")
        sources = [label[name] for name in class_names]
    elif isinstance(label, np.ndarray | Tensor) and label.shape[1:] == crop.fov.shape:
        sources = list(label)
    else:
        sources = [label]
    masks = [read_mask(source) for source in sources]
    for mask in masks:
        if mask.shape != crop.fov.shape:
            raise ImageError(f"the label has shape {mask.shape}, but the photo {crop.fov.shape}")
    return torch.from_numpy(np.stack([crop.resize_mask(mask) for mask in masks])) / 255
