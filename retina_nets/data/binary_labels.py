"""Reading of binary labels in any encoding, and detection of labels that have more classes."""

__lazy_modules__ = ["cv2"]

import cv2
import numpy as np

from retina_nets.data.arrays import ImageArray, ImageLike, Mask
from retina_nets.data.decoding import DecodedImage
from retina_nets.data.reading import get_source_name, load_image
from retina_nets.errors import ImageError

# A label with more distinct values than this was compressed lossily or resampled.
_MAX_EXACT_VALUE_COUNT = 32
_LEVEL_COUNT = 16
_MAX_LISTED_VALUES = 12


def read_mask(source: ImageLike | DecodedImage, name: str | None = None) -> Mask:
    """Return a binary label or mask: true where a pixel is in the upper half of the range.

    Raises:
        ImageError: The image has more than two classes.
    """
    brightness = read_brightness(load_image(source), name or get_source_name(source))
    maximum, minimum = float(brightness.max()), float(brightness.min())
    return np.asarray(brightness > (maximum + (minimum if minimum < maximum else 0)) / 2)


def read_brightness(image: DecodedImage, name: str) -> ImageArray:
    """Return the (H, W) maximum over the channels of a single-class label or probability image.

    Intermediate values are accepted where they form the soft edges of one class.

    Raises:
        ImageError: The image has several colors, or a plateau at an intermediate value.
    """
    colors = read_label_colors(image)
    brightness = np.ascontiguousarray(np.maximum.reduce(list(np.moveaxis(colors, 2, 0))))
    if not np.isfinite(brightness.max()):
        raise ImageError(f"{name}: it has non-finite values")
    if brightness.max() <= 0:
        return brightness
    is_nonzero = brightness != 0
    values = np.unique(brightness[is_nonzero])
    is_exact = len(values) <= _MAX_EXACT_VALUE_COUNT
    class_count = len(values) + (not is_nonzero.all())
    if _has_several_hues(colors[brightness > values[-1] / 2], is_exact) or (
        class_count > 2 and _has_intermediate_class(brightness, values, is_exact)
    ):
        raise ImageError(
            f"{name}: it has more than two classes, with the values {describe_values(image)}. "
            "Map them with label_values, such as {'vessel': [1, 2], 'ignore': [255]}"
        )
    return brightness


def has_two_values(brightness: ImageArray) -> bool:
    """Return whether an array has at most two distinct values."""
    return bool(((brightness == brightness.min()) | (brightness == brightness.max())).all())


def read_label_colors(image: DecodedImage) -> ImageArray:
    """Return upright (H, W, C) colors. Transparent pixels are background, and therefore zero."""
    colors, alpha = image.split_alpha()
    colors = colors.astype(np.uint8) if colors.dtype == np.bool_ else colors
    if alpha is None or alpha.min() == alpha.max():
        return colors
    if not colors[alpha > 0].any():  # Black strokes on a transparent background
        return alpha[..., None]
    return np.asarray(colors * (alpha > alpha.max() / 2)[..., None])


def describe_values(image: DecodedImage, selection: Mask | None = None) -> str:
    """List the most frequent palette indices, gray values or colors of a label."""
    colors = read_label_colors(image)
    if image.palette_indices is not None:
        colors = image.apply_orientation(image.palette_indices)[..., None]
    rows = colors.reshape(-1, colors.shape[2]) if selection is None else colors[selection]
    rows = rows[:: 1 + len(rows) // 2**20]
    rows = rows if np.ptp(rows, axis=1).any() else rows[:, :1]
    values, counts = np.unique(rows, return_counts=True, axis=0)
    frequent = values[np.sort(np.argsort(-counts)[:_MAX_LISTED_VALUES])].squeeze().tolist()
    listing = ", ".join(map(str, frequent if len(values) > 1 else [frequent]))
    return listing + (", ..." if len(values) > _MAX_LISTED_VALUES else "")


def _has_several_hues(foreground: ImageArray, is_exact: bool) -> bool:
    if foreground.shape[1] == 1:
        return False
    directions = foreground / np.linalg.norm(foreground.astype(np.float32), axis=1, keepdims=True)
    median = np.median(directions[:: 1 + len(directions) // 4096], axis=0)
    is_different = directions @ median < 0.9 * max(np.linalg.norm(median), 0.95)
    return bool(is_different.mean() > (0 if is_exact else 0.1))


def _has_intermediate_class(brightness: ImageArray, values: ImageArray, is_exact: bool) -> bool:
    maximum = float(values[-1])
    # Antialiasing gives neither small integers nor a tiny value without one just below the maximum.
    are_indices = maximum < _LEVEL_COUNT and bool((values == np.rint(values)).all())
    if values[0] < 0 and is_exact:
        return True
    has_tiny_value = values[0] < maximum / (2 * _LEVEL_COUNT) and values[-2] < 0.9 * maximum
    if are_indices or (len(values) <= _LEVEL_COUNT and has_tiny_value):
        return True
    levels = np.rint(brightness.clip(min=0) * np.float32(_LEVEL_COUNT / maximum)).astype(np.uint8)
    counts = np.bincount(levels.ravel(), minlength=_LEVEL_COUNT + 1)
    is_edge = cv2.dilate(levels, np.ones((3, 3), np.uint8)) > levels + (not is_exact)
    plateau_counts = np.bincount(levels[~is_edge], minlength=_LEVEL_COUNT + 1)
    for level in range(3 - is_exact, _LEVEL_COUNT - 2 + is_exact):
        is_peak = is_exact or counts[level] > 3 * max(counts[level - 2], counts[level + 2])
        is_large = plateau_counts[level] > (0 if len(values) <= 6 else 0.03) * counts[2:].sum()
        if is_peak and is_large and plateau_counts[level] > counts[level] / 2:
            return True
    return False
