"""Validation of third-party predictions, from files and from functions."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from retina_nets.data.arrays import ImageArray, Mask
from retina_nets.data.binary_labels import has_two_values, read_brightness, read_mask
from retina_nets.data.decoding import DecodedImage, check_pixel_count, decode_file
from retina_nets.errors import ImageError


class ClassPrediction(NamedTuple):
    """The (H, W) mask of one class, and its probability unless the method gives only a mask."""

    mask: Mask
    probability: ImageArray | None


def read_prediction_file(path: Path) -> DecodedImage:
    """Decode an image, or map a `.npy` array that is (H, W) apart from axes of length 1."""
    if path.suffix.lower() != ".npy":
        return decode_file(path)
    try:
        array = np.lib.format.open_memmap(path, "r")  # It refuses pickled objects.
    except (OSError, ValueError) as error:
        raise ImageError(f"{path}: not a numeric .npy file ({error})") from error
    return convert_prediction_array(array, str(path))


def convert_prediction_array(array: object, name: str) -> DecodedImage:
    """Validate an array or a tensor that is (H, W) apart from axes of length 1."""
    if isinstance(array, torch.Tensor):
        array = (array.float() if array.is_floating_point() else array).numpy(force=True)
    pixels = np.asarray(array).squeeze()
    if pixels.ndim != 2 or pixels.dtype.kind not in "buif":
        actual = f"{pixels.dtype} of shape {np.asarray(array).shape}"
        raise ImageError(f"{name}: a prediction must be a numeric (H, W) array, not {actual}")
    check_pixel_count(*pixels.shape)
    return DecodedImage(pixels)


def interpret_prediction(image: DecodedImage, name: str, threshold: float) -> ClassPrediction:
    """Read a mask in any encoding, or a probability.

    An 8-bit or 16-bit image with more than two values is a probability over its type's range.
    """
    if image.pixels.dtype.kind == "f":
        values = image.split_alpha()[0].max(2)
        minimum, maximum = float(values.min()), float(values.max())
        if has_two_values(values) and minimum in (0, maximum) and maximum in (0, 1, 255):
            return ClassPrediction(values > 0, None)
        if not 0 <= minimum <= maximum <= 1:
            raise ImageError(
                f"{name}: its values range from {minimum:.3g} to {maximum:.3g}, but a probability "
                "ranges from 0 to 1. Apply a sigmoid to logits"
            )
        return ClassPrediction(values > threshold, values)
    values = read_brightness(image, name)
    if has_two_values(values):
        return ClassPrediction(read_mask(image, name), None)
    if values.dtype not in (np.uint8, np.uint16):
        raise ImageError(
            f"{name}: a probability must be uint8, uint16 or float, not {values.dtype}"
        )
    probability = values / np.float32(np.iinfo(values.dtype).max)
    return ClassPrediction(probability > threshold, probability)
