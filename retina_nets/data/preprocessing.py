"""The conversion of a photo to a network's input, for both training and prediction."""

__lazy_modules__ = ["cv2"]

import math
from dataclasses import asdict, dataclass
from typing import Any, Literal

import cv2
import numpy as np
import torch

from retina_nets.data import normalization
from retina_nets.data.arrays import ImageArray, ImageLike, Mask
from retina_nets.data.binary_labels import read_mask
from retina_nets.data.decoding import DecodedImage
from retina_nets.data.fov import FieldOfView, find_fov
from retina_nets.data.geometry import MAX_DIAMETER, FovCrop, crop_to_fov
from retina_nets.data.reading import get_source_name, read_photo_and_opacity
from retina_nets.errors import BlankImageError, ImageError, RetinaNetsError
from retina_nets.utils.validation import check_boolean, check_range, validate_choice

_NORMALIZATIONS = {
    "log_contrast": normalization.normalize_log_contrast,
    "clahe": normalization.normalize_clahe,
    "imagenet": normalization.normalize_imagenet,
    "standardize": normalization.standardize_channels,
}
_DEFAULT_METHODS = {"fundus": "log_contrast", "generic": "standardize"}


@dataclass(frozen=True)
class Preprocessing:
    """The input that a set of weights expects.

    Attributes:
        method: `log_contrast` is log-RGB minus its local mean, over the green channel's scale.
            `clahe` is the papers' grayscale, min-max scaling, CLAHE and gamma. `imagenet`
            standardizes RGB with the ImageNet statistics, and `standardize` with the image's own.
            None selects `log_contrast`, or `standardize` in the generic domain.
        smallest_diameter: Minimum field-of-view diameter after resizing, in pixels.
        largest_diameter: Maximum field-of-view diameter after resizing, in pixels.
        reduction: Between those bounds, the factor by which the photo is reduced.
        domain: `generic` is for any other image than a fundus photo. It has no field-of-view
            detection, resizing, glare removal or other rule about the retina.
        remove_glare: Set the vessel probability to zero in saturated regions. Always False in the
            generic domain.
    """

    method: Literal["log_contrast", "clahe", "imagenet", "standardize"] | None = None
    smallest_diameter: int = 540
    largest_diameter: int = 860
    reduction: float = 3.0
    domain: Literal["fundus", "generic"] = "fundus"
    remove_glare: bool = True

    def __post_init__(self) -> None:
        validate_choice("domain", self.domain, _DEFAULT_METHODS)
        check_boolean(remove_glare=self.remove_glare)
        if self.method is None:
            object.__setattr__(self, "method", _DEFAULT_METHODS[self.domain])
        if self.domain == "generic":
            object.__setattr__(self, "remove_glare", False)
        validate_choice("method", self.method, _NORMALIZATIONS)
        check_range("largest_diameter", self.largest_diameter, 32, MAX_DIAMETER)
        check_range("reduction", self.reduction, 1)
        check_range("smallest_diameter", self.smallest_diameter, 32, self.largest_diameter)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields, without `domain` and `remove_glare` if both have their defaults.

        Checkpoint digests hash the result, and those of formats 1 and 2 predate the two fields.
        """
        values = asdict(self)
        if self.domain == "fundus" and self.remove_glare:
            del values["domain"], values["remove_glare"]
        return values

    def compute_working_diameter(self, diameter: float) -> float:
        """Return the size that a field of view of `diameter` pixels is resized to."""
        return min(max(diameter / self.reduction, self.smallest_diameter), self.largest_diameter)


def frame_photo(
    source: ImageLike | DecodedImage,
    preprocessing: Preprocessing,
    fov: ImageLike | None = None,
    diameter: float | None = None,
    name: str | None = None,
) -> FovCrop:
    """Read a photo, and crop and resize its field of view. A generic image keeps its scale.

    `fov` and `diameter` are those of `predict`. `name` identifies the photo in errors.
    """
    name = name or get_source_name(source)
    is_generic = preprocessing.domain == "generic"
    if is_generic and diameter is not None:
        raise RetinaNetsError(
            f"{diameter=} does not apply to domain='generic', which never resizes"
        )
    image, opaque = read_photo_and_opacity(source, name)
    try:
        mask = None if fov is None else read_mask(fov)
        if mask is not None and mask.shape != image.shape[:2]:
            raise ImageError(
                f"it has shape {image.shape[:2]}, but its fov mask has shape {mask.shape}"
            )
        if is_generic:
            field = FieldOfView(np.ones(image.shape[:2], np.bool_) if mask is None else mask, None)
        else:
            field = find_fov(image) if mask is None else _apply_fov_mask(image, mask)
        mask = field.mask if opaque is None else field.mask & opaque
        if not mask.any():
            raise ImageError("its field-of-view mask is empty")
        size = cv2.boundingRect(mask.view(np.uint8))[2:]
        if is_generic:
            if math.prod(size) > MAX_DIAMETER**2:
                raise ImageError(
                    f"{size[0]}x{size[1]} exceeds the generic domain's limit of "
                    f"{MAX_DIAMETER}x{MAX_DIAMETER} pixels: split it into tiles"
                )
            # Filter sizes derive from the diameter, and must not depend on the image's extent.
            return crop_to_fov(image, mask, *[preprocessing.smallest_diameter] * 2)
        # The circle around a crop is at least as wide as its diagonal.
        diameter = (
            diameter or field.diameter or max(math.hypot(*size), preprocessing.smallest_diameter)
        )
        return crop_to_fov(image, mask, diameter, preprocessing.compute_working_diameter(diameter))
    except ImageError as error:
        raise ImageError(f"{name}: {error}") from None


def _apply_fov_mask(image: ImageArray, mask: Mask) -> FieldOfView:
    # A mask may select a part of the retina, so the rim under it still determines the scale.
    try:
        detected = find_fov(image)
    except ImageError:
        try:
            detected = find_fov(image * mask[..., None])
        except BlankImageError:
            # The detector takes fine texture for noise, but the mask states that there is content.
            if (image[mask] == image[mask][:1]).all():
                raise
            return FieldOfView(mask, None)
    if mask.any() and detected.mask[mask].mean() < 0.2:
        raise ImageError("its fov mask lies outside the retina: the mask must be bright inside it")
    return FieldOfView(mask, detected.diameter)


def normalize(crop: FovCrop, preprocessing: Preprocessing, channels: int = 3) -> ImageArray:
    """Return the network's input as (h, w, channels) float32.

    One channel is the green one of a fundus photo, and the mean of a generic image's three.
    """
    if channels not in (1, 3):
        raise RetinaNetsError(f"A photo gives 1 or 3 channels, but in_channels={channels}.")
    normalized = _NORMALIZATIONS[str(preprocessing.method)](crop)
    if channels == 3:
        return normalized
    if preprocessing.domain == "generic":
        return np.asarray(normalized.mean(2, keepdims=True))
    return np.ascontiguousarray(normalized[..., 1:2])


def to_chw_tensor(array: ImageArray) -> torch.Tensor:
    """View a (..., h, w, C) array as a (..., C, h, w) tensor."""
    return torch.from_numpy(array).movedim(-1, -3)
