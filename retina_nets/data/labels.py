"""Labels with several classes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from retina_nets.data.arrays import Mask
from retina_nets.data.binary_labels import describe_values, read_label_colors
from retina_nets.data.classes import ARTERY, VEIN, VESSEL, validate_class_names
from retina_nets.data.decoding import DecodedImage
from retina_nets.errors import ImageError, RetinaNetsError

# Maps a class to its values: gray values, palette indices or [red, green, blue] colors.
type LabelValues = Mapping[str, Sequence[Any]]

BACKGROUND_KEY, IGNORE_KEY = "background", "ignore"


class Label(NamedTuple):
    """The pixels of one class, and the pixels where the class is known. None is all of them."""

    mask: Mask
    valid: Mask | None = None


def get_mapped_classes(label_values: LabelValues) -> list[str]:
    """Validate a mapping, and return its class names."""
    if not isinstance(label_values, Mapping):
        raise RetinaNetsError(f"label_values must map class names to lists, not {label_values!r}")
    for name, values in label_values.items():
        if not isinstance(values, list | tuple) or not all(map(_is_label_value, values)):
            raise RetinaNetsError(
                f"label_values.{name} must be a list of integers or [red, green, blue] colors, "
                f"not {values!r}"
            )
    names = [name for name in label_values if name not in (BACKGROUND_KEY, IGNORE_KEY)]
    validate_class_names(names)
    return names


def split_label(image: DecodedImage, name: str, label_values: LabelValues) -> dict[str, Label]:
    """Split an index or color label into classes.

    `ignore` lists the values of unknown pixels. `background` lists those of no class, and is 0 or
    black by default.

    Raises:
        ImageError: The label has a value that `label_values` does not list.
    """
    colors = read_label_colors(image)
    indices = image.palette_indices
    indices = None if indices is None else image.apply_orientation(indices)

    def select_values(values: Sequence[Any]) -> Mask:
        selection = np.zeros(colors.shape[:2], np.bool_)
        for value in values:
            is_index = indices is not None and isinstance(value, int)
            selection |= indices == value if is_index else (colors == value).all(2)
        return selection

    masks = {key: select_values(label_values[key]) for key in label_values}
    masks.setdefault(BACKGROUND_KEY, select_values([0, [0, 0, 0]]))
    is_unmapped = ~np.logical_or.reduce(list(masks.values()))
    if is_unmapped.any():
        raise ImageError(
            f"{name}: label_values does not list the values {describe_values(image, is_unmapped)}. "
            f"Add them to a class, to {BACKGROUND_KEY!r} or to {IGNORE_KEY!r}"
        )
    valid = ~masks[IGNORE_KEY] if IGNORE_KEY in masks else None
    return {key: Label(masks[key], valid) for key in get_mapped_classes(label_values)}


def split_artery_vein_label(image: DecodedImage, _name: str) -> dict[str, Label]:
    """Split a label with red arteries and blue veins. Other colors are crossings or uncertain."""
    red, green, blue = np.moveaxis(read_label_colors(image) > 127, 2, 0)
    artery, vein, vessel = red & ~green & ~blue, blue & ~red & ~green, red | green | blue
    valid = artery | vein | ~vessel
    return {VESSEL: Label(vessel), ARTERY: Label(artery, valid), VEIN: Label(vein, valid)}


def _is_label_value(value: object) -> bool:
    is_color = isinstance(value, list | tuple) and len(value) == 3
    return all(isinstance(part, int) for part in (value if is_color else [value]))  # type: ignore[attr-defined]
