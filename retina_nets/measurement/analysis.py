"""`measure`, `measure_masks`, and their variants that also return the vessels and the regions."""

from collections.abc import Mapping

from retina_nets.data.arrays import ImageLike
from retina_nets.data.classes import ARTERY, OPTIC_DISC, STANDARD_CLASSES, VEIN, VESSEL
from retina_nets.data.decoding import Laterality
from retina_nets.errors import RetinaNetsError
from retina_nets.inference.optic_disc import Point
from retina_nets.inference.predict import Prediction
from retina_nets.inference.quality import Quality
from retina_nets.measurement.features import Features
from retina_nets.measurement.records import Measurements
from retina_nets.measurement.validation import check_scale, parse_fovea, read_masks


def measure(prediction: Prediction, microns_per_pixel: float | None = None) -> Measurements:
    """Measure the result of `predict`. All features require the weights `dt_net.anatomy`.

    Args:
        prediction: The result.
        microns_per_pixel: The scale. The default is that of a DICOM file.

    Returns:
        The features. All are None for a photo that is not gradable.

    Example:
        >>> from retina_nets import create_model, predict
        >>> measure(predict(create_model("dt_net.anatomy"), "examples/retina.jpg")).eye
        'left'
    """
    return analyze_prediction(prediction, microns_per_pixel).measurements


def measure_masks(
    *,
    artery: ImageLike | None = None,
    vein: ImageLike | None = None,
    optic_disc: ImageLike | None = None,
    fov: ImageLike | None = None,
    vessel: ImageLike | None = None,
    visible: ImageLike | None = None,
    fovea: Point | None = None,
    quality: Quality | None = None,
    laterality: Laterality | None = None,
    microns_per_pixel: float | None = None,
) -> Measurements:
    """Measure binary masks from any source. Each is an array, a tensor, a PIL image or a path.

    Args:
        artery: The arteries. A crossing may be in this mask, in `vein`, or in both.
        vein: The veins.
        optic_disc: The optic disc.
        fov: The field of view. The default is the entire image.
        vessel: All vessels. The default is the union of `artery` and `vein`.
        visible: The part of `fov` without glare and shadow. The default is all of it.
        fovea: The (x, y) center of the fovea. The temporal fields require it.
        quality: The quality of the photo. Nothing is measured unless it is gradable.
        laterality: The eye, if it is known. The field `eye` never contradicts it.
        microns_per_pixel: The scale, for the columns of `Measurements.to_row` that end in `_um`.

    Returns:
        The features. One that lacks a mask or cannot be measured is None, with a reason.

    Raises:
        RetinaNetsError: No mask is given, a mask is not binary or is inverted, the masks differ
            in size, or another argument is invalid.

    Example:
        >>> import numpy as np
        >>> artery = np.zeros((200, 300), bool)
        >>> artery[100:108, 20:280] = True
        >>> round(measure_masks(artery=artery).artery_width, 1)
        8.0
    """
    sources = {ARTERY: artery, VEIN: vein, OPTIC_DISC: optic_disc, VESSEL: vessel}
    if not (masks := {name: source for name, source in sources.items() if source is not None}):
        raise RetinaNetsError("measure_masks requires artery, vein, optic_disc or vessel")
    return analyze_masks(
        masks,
        fov=fov,
        visible=visible,
        fovea=fovea,
        quality=quality,
        laterality=laterality,
        microns_per_pixel=microns_per_pixel,
    ).measurements


def analyze_prediction(prediction: Prediction, microns_per_pixel: float | None = None) -> Features:
    """Return the `Features` behind `measure`."""
    return analyze_masks(
        prediction.masks,
        fov=prediction.fov,
        visible=prediction.visible,
        fovea=prediction.fovea_center,
        quality=prediction.quality,
        laterality=prediction.laterality,
        microns_per_pixel=(
            prediction.microns_per_pixel if microns_per_pixel is None else microns_per_pixel
        ),
    )


def analyze_masks(
    masks: Mapping[str, ImageLike],
    *,
    fov: ImageLike | None = None,
    visible: ImageLike | None = None,
    fovea: Point | None = None,
    quality: Quality | None = None,
    laterality: Laterality | None = None,
    microns_per_pixel: float | None = None,
) -> Features:
    """Return the `Features` behind `measure_masks`. `masks` maps class names to masks."""
    check_scale(microns_per_pixel)
    if laterality not in (None, "left", "right"):
        raise RetinaNetsError(f"laterality must be 'left', 'right' or None, not {laterality!r}")
    fovea = None if fovea is None else parse_fovea(fovea)
    if quality is not None and not quality.gradable:
        return Features({}, None, None, microns_per_pixel, f"not gradable: {quality.reason}")
    sources = {name: masks.get(name) for name in STANDARD_CLASSES} | {
        "fov": fov,
        "visible": visible,
    }
    present = {name: source for name, source in sources.items() if source is not None}
    if not present:
        raise RetinaNetsError(f"masks has none of the classes {STANDARD_CLASSES}: {list(masks)}")
    return Features(read_masks(present), fovea, laterality, microns_per_pixel)
