"""Validation of the masks, the fovea and the scale that users pass."""

__lazy_modules__ = ["cv2"]

import math
from collections.abc import Mapping
from numbers import Real

import cv2
import numpy as np

from retina_nets.data.arrays import ImageArray, ImageLike, Mask
from retina_nets.data.binary_labels import has_two_values, read_label_colors, read_mask
from retina_nets.data.reading import load_image
from retina_nets.errors import ImageError, RetinaNetsError
from retina_nets.inference.optic_disc import Point

REGION_NAMES = "fov", "visible"
_MAX_COVERAGE = 0.5  # Of the field of view. Vessels cover about 0.1.
_MAX_PLATEAU_FRACTION = 0.25


def check_scale(microns_per_pixel: object) -> None:
    """Raise `RetinaNetsError` unless `microns_per_pixel` is None, or positive and finite."""
    if microns_per_pixel is not None and not (
        isinstance(microns_per_pixel, Real) and 0 < float(microns_per_pixel) < math.inf
    ):
        raise RetinaNetsError(f"microns_per_pixel must be positive, not {microns_per_pixel!r}")


def parse_fovea(fovea: Point) -> Point:
    """Return two finite numbers as floats, or raise `RetinaNetsError`."""
    try:
        x, y = map(float, fovea)
    except TypeError, ValueError:
        x = y = math.nan
    if not math.isfinite(x + y):
        raise RetinaNetsError(f"fovea must be (x, y) in pixels, not {fovea!r:.80}")
    return x, y


def read_masks(sources: Mapping[str, ImageLike]) -> dict[str, Mask]:
    """Return boolean masks of one size, limited to the field of view, with both `REGION_NAMES`.

    Raises:
        ImageError: A mask is not binary or is inverted, or the sizes differ.
    """
    masks = {name: _read_binary_mask(source, name) for name, source in sources.items()}
    shapes = {name: mask.shape for name, mask in masks.items()}
    if len(set(shapes.values())) > 1:
        raise ImageError(f"The masks differ in size: {shapes}")
    if "fov" not in masks:
        masks["fov"] = np.ones(next(iter(shapes.values())), np.bool_)
    fov = masks["fov"]
    if not (fov_area := np.count_nonzero(fov)):
        raise ImageError("fov is empty")
    for name, mask in masks.items():
        masks[name] = mask if mask is fov else mask & fov
        if name in REGION_NAMES:
            corners = mask[np.ix_([0, -1], [0, -1])]
            is_background = mask is fov or not masks[name].any()
            if corners.all() and not mask[len(mask) // 2, mask.shape[1] // 2] and is_background:
                raise ImageError(f"{name} is inverted: it is true in the corners, not the center")
        elif (coverage := np.count_nonzero(masks[name]) / fov_area) > _MAX_COVERAGE:
            raise ImageError(
                f"{name} is inverted: it covers {coverage:.0%} of the field of view. "
                "The background must be false or black"
            )
    return {"visible": fov} | masks


def _read_binary_mask(source: ImageLike, name: str) -> Mask:
    if isinstance(source, np.ndarray) and source.dtype == np.bool_ and source.ndim == 2:
        return np.ascontiguousarray(source)
    image = load_image(source)
    if defect := _find_defect(read_label_colors(image)):
        raise ImageError(f"{name} is not a binary mask: {defect}")
    return read_mask(image, name)


def _find_defect(colors: ImageArray) -> str | None:
    values = np.maximum.reduce(list(np.moveaxis(colors, 2, 0)))
    minimum, maximum = float(values.min()), float(values.max())
    if not math.isfinite(minimum + maximum):
        return "it has non-finite values"
    is_integral = values.dtype.kind != "f" or bool((values == np.rint(values)).all())
    if is_integral and has_two_values(values):
        return None
    value_range = f"its values from {minimum:.3g} to {maximum:.3g}"
    if minimum < 0 or (not is_integral and 1.01 < maximum < 200):
        return f"{value_range} look like logits. Pass logits > 0"
    if maximum >= 200 and not _has_gray_regions(values, maximum):
        return None  # The edges were antialiased or compressed.
    if colors.shape[2] > 1 and np.ptp(colors[::4, ::4], axis=2).mean() > 0.05 * maximum:
        return "it is a color photo"
    if maximum <= 1.01:
        return f"{value_range} look like probabilities. Pass probabilities > 0.5"
    return f"{value_range} look like a grayscale photo, probabilities or several classes"


def _has_gray_regions(values: ImageArray, maximum: float) -> bool:
    """Return whether intermediate values occur away from the edges of the foreground."""
    is_foreground = values > 0.875 * maximum
    is_intermediate = (values > 0.125 * maximum) & ~is_foreground
    kernel = np.ones((7, 7), np.uint8)
    is_plateau = cv2.erode((values > 0.125 * maximum).view(np.uint8), kernel).view(np.bool_)
    is_plateau &= cv2.dilate(is_foreground.view(np.uint8), kernel) == 0
    return bool(is_plateau.sum() > _MAX_PLATEAU_FRACTION * is_intermediate.sum())
