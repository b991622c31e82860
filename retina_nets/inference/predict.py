"""Segmentation of one photo."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import nn

from retina_nets.data.arrays import ImageLike, Mask
from retina_nets.data.classes import merge_vessel_maps
from retina_nets.data.decoding import DecodedImage, Laterality
from retina_nets.data.preprocessing import frame_photo
from retina_nets.data.reading import get_source_name, load_image
from retina_nets.errors import QualityWarning
from retina_nets.inference.appearance import measure_appearance
from retina_nets.inference.options import DEFAULT_THRESHOLD, Options
from retina_nets.inference.postprocessing import clear_glare, compute_class_outputs
from retina_nets.inference.predictor import Predictor, prepare_for_inference
from retina_nets.inference.quality import Quality, assess_quality, find_foreign_appearance
from retina_nets.inference.quality_score import compute_soft_dice

__all__ = ["Options", "Prediction", "predict", "segment_image"]


@dataclass(frozen=True)
class Prediction:
    """The result of `predict`. All arrays are (H, W), at the size of the upright photo.

    Attributes:
        masks: The boolean mask of each class.
        probabilities: The float32 probability of each class. It is zero outside the field of
            view, and for vessels in saturated glare. Each is computed when it is first read.
        fov: True inside the field of view.
        visible: The field of view without glare and deep shadow.
        quality: Whether the result can be trusted.
        fovea_center: The (x, y) center of the fovea, if the weights locate one in the photo.
        laterality: The eye that a DICOM file names.
        microns_per_pixel: The scale that a DICOM file gives.
    """

    masks: dict[str, Mask]
    probabilities: Mapping[str, NDArray[np.float32]]
    fov: Mask
    visible: Mask
    quality: Quality
    fovea_center: tuple[float, float] | None = None
    laterality: Laterality | None = None
    microns_per_pixel: float | None = None

    @property
    def mask(self) -> Mask:
        """The mask of the first class."""
        return next(iter(self.masks.values()))

    @property
    def probability(self) -> NDArray[np.float32]:
        """The probability of the first class."""
        return next(iter(self.probabilities.values()))

    @property
    def vessel_density(self) -> float:
        """The fraction of `visible` that is vessel. Check `quality.gradable` before you use it."""
        vessel = merge_vessel_maps(self.masks)
        count = np.count_nonzero((self.mask if vessel is None else vessel) & self.visible)
        return int(count) / max(1, int(np.count_nonzero(self.visible)))


def predict(
    model: nn.Module,
    photo: ImageLike,
    *,
    fov: ImageLike | None = None,
    diameter: float | None = None,
    working_diameter: int | None = None,
    flips: bool = False,
    threshold: float = DEFAULT_THRESHOLD,
) -> Prediction:
    """Segment one photo, on the model's device. The model is left unchanged.

    Args:
        model: A trained network.
        photo: A path, bytes, a binary file, a PIL image, or an RGB or grayscale array or tensor.
        fov: A mask of the pixels to segment, instead of the detected field of view.
        diameter: The diameter of the entire field of view in the photo's pixels. It gives the
            scale of a crop.
        working_diameter: Resize the field of view to this diameter, instead of the weights' own.
        flips: Average four flips, which is slightly more accurate and four times as slow.
        threshold: The probability above which a pixel belongs to a class.

    Returns:
        The masks, the probabilities and the quality.

    Raises:
        ImageError: The photo cannot be decoded, is blank, or exceeds a limit.
        RetinaNetsError: The model is untrained, or an argument is invalid.

    Warns:
        QualityWarning: The photo is not gradable.

    Example:
        >>> from retina_nets import create_model
        >>> predict(create_model("dt_net", pretrained=True), "examples/retina.jpg").mask.shape
        (1411, 1411)
    """
    options = Options(diameter, working_diameter, flips, threshold)
    with prepare_for_inference(model, flips) as predictor:
        prediction = segment_image(predictor, photo, options, fov)
    if not prediction.quality.gradable:
        message = f"{get_source_name(photo)} is not gradable: {prediction.quality.reason}"
        warnings.warn(message, QualityWarning, stacklevel=2)
    return prediction


def segment_image(
    predictor: Predictor,
    image: ImageLike | DecodedImage,
    options: Options,
    fov: ImageLike | None = None,
    name: str | None = None,
) -> Prediction:
    """Run all steps of `predict` with a prepared model. `name` identifies the image in errors."""
    model, name = predictor.model, name or get_source_name(image)
    preprocessing = options.adjust_preprocessing(model.preprocessing)
    decoded = load_image(image)
    crop = frame_photo(decoded, preprocessing, fov, options.diameter, name)
    sigmoids = predictor.predict_sigmoids(crop)
    planes = clear_glare(crop, sigmoids, model.class_names, preprocessing)
    is_fundus = preprocessing.domain == "fundus"
    masks, probabilities = compute_class_outputs(
        crop, planes, model.class_parents, options.threshold, select_disc=is_fundus
    )
    vessel = merge_vessel_maps(planes) if is_fundus else None
    appearance = measure_appearance(crop, preprocessing.remove_glare) if is_fundus else None
    if vessel is not None and appearance:
        quality = assess_quality(crop, vessel, appearance, predictor.quality_calibration)
    else:
        reason = find_foreign_appearance(appearance) if appearance else None
        quality = Quality(reason is None, reason, compute_soft_dice(sigmoids[0][crop.fov_mask]))
    return Prediction(
        masks,
        probabilities,
        crop.fov,
        appearance.visible if appearance else crop.fov,
        quality,
        None if vessel is None else predictor.locate_fovea(crop, vessel),
        decoded.laterality,
        decoded.microns_per_pixel,
    )
