"""The fit of the quality score to one set of weights, on training photos."""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

import retina_nets
from benchmarks.accuracy.deepdrid import list_graded_photos
from benchmarks.accuracy.degradations import degrade_sample, list_photos
from benchmarks.accuracy.robustness import compute_f1
from benchmarks.accuracy.workspace import CAMERA_SETS, Workspace
from retina_nets.data.arrays import ImageLike, Mask
from retina_nets.data.classes import VESSEL
from retina_nets.data.preprocessing import frame_photo
from retina_nets.inference.appearance import measure_appearance
from retina_nets.inference.postprocessing import clear_glare
from retina_nets.inference.predictor import Predictor, prepare_for_inference
from retina_nets.inference.quality_score import compute_terms

type Terms = dict[str, float]

_ORIGINAL_COUNTS = dict.fromkeys(CAMERA_SETS, 5) | {"FIVES": 88}
_DEGRADED_COUNTS = dict.fromkeys(CAMERA_SETS, 5) | {"FIVES": 30}
_PATIENT_STRIDE = 5
_LINEAR_PENALTY, _QUADRATIC_PENALTY = 3e-3, 2e-2  # On the coefficients of standardized terms
_RANKING_WEIGHT, _RANKING_MARGIN = 0.03, 0.15


def fit_calibration(
    terms: Sequence[Terms], f1: Sequence[float], graded: Sequence[tuple[Terms, bool]] = ()
) -> Terms:
    """Minimize the absolute error of the estimate, plus a loss that ranks good photos first."""
    names = list(terms[0])
    design = np.array([list(row.values()) for row in terms])
    scales = np.where(design.std(0) > 0, design.std(0), 1)
    design /= scales
    good, bad = (
        np.reshape(
            [list(row.values()) for row, is_good in graded if is_good == grade], (-1, len(names))
        )
        / scales
        for grade in (True, False)
    )
    penalties = np.array(
        [_QUADRATIC_PENALTY if "*" in n else _LINEAR_PENALTY * (n != "1") for n in names]
    )

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        estimates = expit(design @ weights)
        errors = np.hypot(estimates - f1, 0.02)  # A smooth absolute value
        violations = ((bad @ weights)[:, None] - good @ weights) / _RANKING_MARGIN
        pair_weight = _RANKING_WEIGHT / max(1, violations.size)
        slopes = expit(violations) * pair_weight / _RANKING_MARGIN
        loss = errors.mean() + pair_weight * np.logaddexp(0, violations).sum()
        gradient = design.T @ ((estimates - f1) / errors * estimates * (1 - estimates)) / len(f1)
        gradient += bad.T @ slopes.sum(1) - good.T @ slopes.sum(0)
        return loss + penalties @ weights**2, gradient + 2 * penalties * weights

    weights = minimize(compute_loss, np.zeros(len(names)), jac=True, method="L-BFGS-B").x
    return {name: float(f"{w:.4g}") for name, w in zip(names, weights / scales, strict=True)}


def _describe_photo(predictor: Predictor, photo: ImageLike) -> tuple[Terms, Mask]:
    """Return the terms of the quality score, and the vessel mask."""
    model = predictor.model
    crop = frame_photo(photo, model.preprocessing)
    sigmoids = predictor.predict_sigmoids(crop)
    vessel = clear_glare(crop, sigmoids, model.class_names, model.preprocessing)[VESSEL]
    appearance = measure_appearance(crop, model.preprocessing.remove_glare)
    return compute_terms(crop, vessel, appearance), crop.resize_to_original(vessel) > 0.5


def calibrate_model(
    workspace: Workspace, model: retina_nets.SegmentationModel, use_grades: bool
) -> Terms:
    """Fit to the public sets' training photos, and optionally to DeepDRiD's training grades."""
    samples = itertools.chain(
        itertools.chain.from_iterable(
            map(degrade_sample, list_photos(workspace, "train", _DEGRADED_COUNTS))
        ),
        list_photos(workspace, "train", _ORIGINAL_COUNTS),
    )
    terms, f1 = [], []
    with prepare_for_inference(model) as predictor:
        for sample in samples:
            row, mask = _describe_photo(predictor, sample.photo)
            terms.append(row)
            f1.append(compute_f1(mask & sample.fov, sample.label & sample.fov))
        photos = list_graded_photos(workspace, "training", _PATIENT_STRIDE) if use_grades else []
        graded = [(_describe_photo(predictor, photo.path)[0], photo.is_good) for photo in photos]
    return fit_calibration(terms, f1, graded)
