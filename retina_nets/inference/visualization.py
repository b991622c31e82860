"""Images of results. They are computed from pixels only, and hold none of a photo's metadata."""

__lazy_modules__ = ["cv2", "imagecodecs"]

import itertools
from collections.abc import Mapping

import cv2
import imagecodecs
import numpy as np

from retina_nets.data.arrays import ImageArray, ImageLike, Mask
from retina_nets.data.binary_labels import read_mask
from retina_nets.data.classes import ARTERY, OPTIC_DISC, VEIN, VESSEL
from retina_nets.data.reading import read_photo
from retina_nets.errors import ImageError

# In drawing order
_CLASS_COLORS = {
    OPTIC_DISC: (255, 255, 120),
    VESSEL: (0, 255, 200),
    ARTERY: (255, 0, 0),
    VEIN: (0, 70, 255),
}
_OTHER_COLORS = (0, 255, 200), (255, 0, 255), (255, 255, 255), (120, 255, 0), (150, 100, 255)
_OPACITY = 0.7
# Excluded, true negative, false positive, false negative and true positive
_ERROR_COLORS = np.array([[48] * 3, [0] * 3, [255, 140, 0], [0, 150, 255], [255] * 3], np.uint8)


def overlay(
    photo: ImageLike, mask: Mask | Mapping[str, Mask], fov: Mask | None = None
) -> ImageArray:
    """Tint the masked pixels of a photo.

    Args:
        photo: As in `predict`.
        mask: An (H, W) mask, or `Prediction.masks`. Arteries are red, and veins blue.
        fov: Pixels outside this mask become black, including any text there.

    Returns:
        (H, W, 3) RGB in uint8.

    Raises:
        ImageError: A mask has another size than the photo.
    """
    pixels = read_photo(photo)
    gain = 1 if pixels.dtype == np.uint8 else 255 / (float(pixels.max()) or 1)
    image = cv2.convertScaleAbs(pixels, alpha=gain)
    if fov is not None:
        image = cv2.copyTo(image, _to_uint8_mask(fov, image))
    masks = mask if isinstance(mask, Mapping) else {VESSEL: mask}
    other_names = [name for name in masks if name not in _CLASS_COLORS]
    palette = itertools.cycle(_OTHER_COLORS[VESSEL in masks :])
    result = image.copy()
    for name, color in [*zip(other_names, palette, strict=False), *_CLASS_COLORS.items()]:
        if name in masks:
            tint = np.column_stack([(1 - _OPACITY) * np.eye(3), _OPACITY * np.array(color)])
            result = cv2.copyTo(
                cv2.transform(image, tint), _to_uint8_mask(masks[name], image), result
            )
    return result


def draw_error_map(mask: Mask, label: Mask, valid_mask: Mask) -> ImageArray:
    """Return true positives in white, false positives in orange and false negatives in blue."""
    return _ERROR_COLORS[(1 + mask.view(np.uint8) + 2 * label.view(np.uint8)) * valid_mask]


def encode_png(pixels: ImageArray) -> bytes:
    """Encode a mask, a grayscale image or an RGB image."""
    if pixels.dtype == np.bool_:  # For a mask, run-length coding is the fastest and the smallest.
        png = imagecodecs.PNG
        return bytes(
            imagecodecs.png_encode(
                np.ascontiguousarray(pixels).view(np.uint8) * np.uint8(255),
                level=1,
                strategy=png.STRATEGY.RLE,
                filter=png.FILTER.NONE,
            )
        )
    stored = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if pixels.ndim == 3 else pixels
    return cv2.imencode(".png", stored)[1].tobytes()


def _to_uint8_mask(mask: Mask, image: ImageArray) -> ImageArray:
    is_boolean = isinstance(mask, np.ndarray) and mask.dtype == np.bool_
    mask = mask if is_boolean else read_mask(mask)
    if mask.shape != image.shape[:2]:
        raise ImageError(f"a mask has shape {mask.shape}, but the photo {image.shape[:2]}")
    return mask.view(np.uint8)
