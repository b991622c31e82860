"""The files in which a prediction is saved, and the application of a user's edits to them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from retina_nets.batch.task import FileEncoders
from retina_nets.data.arrays import ImageArray, Mask
from retina_nets.data.binary_labels import read_mask
from retina_nets.data.classes import ARTERY, VEIN, VESSEL
from retina_nets.errors import ImageError, RetinaNetsError
from retina_nets.inference.predict import Prediction
from retina_nets.inference.quality import Quality
from retina_nets.inference.visualization import encode_png, overlay
from retina_nets.utils.formatting import format_json
from retina_nets.utils.parsing import parse_dataclass

FOV_SUFFIX, VISIBLE_SUFFIX = "_mask_fov.png", "_mask_visible.png"
METADATA_SUFFIX, OVERLAY_SUFFIX = "_metadata.json", "_overlay.png"


@dataclass(frozen=True)
class _Metadata:
    """The arguments of `measure_masks` that are not masks."""

    fovea: list[float] | None
    quality: Quality
    laterality: Literal["left", "right"] | None
    microns_per_pixel: float | None


def get_class_suffixes(class_names: Sequence[str], kind: str = "mask") -> dict[str, str]:
    """Return each class's suffix. That of the vessels or of a single class has no class name."""
    return {
        name: f"_{kind}.png" if name == VESSEL or len(class_names) == 1 else f"_{kind}_{name}.png"
        for name in class_names
    }


def is_editable(suffix: str) -> bool:
    """Return whether the file is an input of the row. The other outputs are derived from those."""
    return suffix.startswith("_mask") or suffix == METADATA_SUFFIX


def create_encoders(photo: ImageArray, prediction: Prediction) -> FileEncoders:
    """Return an encoder for each file in which `prediction` can be saved."""
    encoders: FileEncoders = {
        FOV_SUFFIX: partial(encode_png, prediction.fov),
        VISIBLE_SUFFIX: partial(encode_png, prediction.visible),
        METADATA_SUFFIX: partial(_encode_metadata, prediction),
        OVERLAY_SUFFIX: lambda: encode_png(overlay(photo, prediction.masks, prediction.fov)),
    }
    for name, suffix in get_class_suffixes(list(prediction.masks)).items():
        encoders[suffix] = partial(encode_png, prediction.masks[name])
    for name, suffix in get_class_suffixes(list(prediction.masks), "probability").items():
        encoders[suffix] = partial(_encode_probability, prediction, name)
    return encoders


def apply_edits(prediction: Prediction, paths: Mapping[str, Path]) -> Prediction:
    """Return `prediction` with the content of the edited files, whose `paths` are by suffix.

    The unedited masks follow the edited ones. The vessels gain and lose the pixels that arteries
    and veins do, arteries and veins lose the pixels that the vessels do, and every mask is limited
    to the field of view.
    """
    if not paths:
        return prediction
    edits = {
        suffix: _read_edited_mask(path, prediction.fov)
        for suffix, path in paths.items()
        if suffix != METADATA_SUFFIX
    }
    suffixes = get_class_suffixes(list(prediction.masks))
    masks = {name: edits.get(suffixes[name], mask) for name, mask in prediction.masks.items()}
    children = [name for name in (ARTERY, VEIN) if name in masks]
    if VESSEL in masks and children:
        if suffixes[VESSEL] in edits:
            erased = prediction.masks[VESSEL] & ~masks[VESSEL]
            masks |= {
                name: masks[name] & ~erased for name in children if suffixes[name] not in edits
            }
        else:
            before, after = (
                np.logical_or.reduce([source[name] for name in children])
                for source in (prediction.masks, masks)
            )
            masks[VESSEL] = np.where(before == after, masks[VESSEL], after)
    fov = edits.get(FOV_SUFFIX, prediction.fov)
    prediction = replace(
        prediction,
        masks={name: mask & fov for name, mask in masks.items()},
        fov=fov,
        visible=edits.get(VISIBLE_SUFFIX, prediction.visible) & fov,
    )
    if path := paths.get(METADATA_SUFFIX):
        return _apply_metadata(prediction, path)
    return prediction


def _read_edited_mask(path: Path, original: Mask) -> Mask:
    mask = read_mask(path)
    if mask.shape != original.shape:
        raise ImageError(
            f"{path} has {mask.shape[1]}x{mask.shape[0]} pixels, but the photo has "
            f"{original.shape[1]}x{original.shape[0]}. Save it at that size, or delete it"
        )
    return mask


def _apply_metadata(prediction: Prediction, path: Path) -> Prediction:
    try:
        metadata = parse_dataclass(_Metadata, json.loads(path.read_bytes()), "metadata")
        if metadata.fovea is not None and len(metadata.fovea) != 2:
            raise RetinaNetsError(f"fovea must be [x, y], not {metadata.fovea}")
    except ValueError as error:
        raise RetinaNetsError(f"{path}: {error}") from error
    return replace(
        prediction,
        fovea_center=(metadata.fovea[0], metadata.fovea[1]) if metadata.fovea else None,
        quality=metadata.quality,
        laterality=metadata.laterality,
        microns_per_pixel=metadata.microns_per_pixel,
    )


def _encode_metadata(prediction: Prediction) -> bytes:
    fovea = list(prediction.fovea_center) if prediction.fovea_center else None
    metadata = _Metadata(
        fovea, prediction.quality, prediction.laterality, prediction.microns_per_pixel
    )
    return format_json(asdict(metadata)).encode()


def _encode_probability(prediction: Prediction, class_name: str) -> bytes:
    return encode_png(np.rint(prediction.probabilities[class_name] * 65535).astype(np.uint16))
