"""`measure` and `measure_masks`."""

__lazy_modules__ = ["cv2"]

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import cv2
import numpy as np

from retina_nets.data.arrays import ImageLike, Mask
from retina_nets.data.binary_labels import read_mask
from retina_nets.data.classes import ARTERY, OPTIC_DISC, VEIN, VESSEL, merge_vessel_maps
from retina_nets.errors import ImageError, RetinaNetsError
from retina_nets.inference.predict import Prediction
from retina_nets.measurement import caliber
from retina_nets.measurement.fractal import compute_fractal_dimension
from retina_nets.measurement.widths import Segment, measure_segments, reduce_mask

_ANALYSIS_DIAMETER = 1024  # Larger fields of view are reduced to this to find the centerlines.
_MIN_DISC_OFFSET = 0.12  # Of the diameter of the field of view, to determine the eye
_MIN_VISIBLE_ZONE = 0.6


@dataclass(frozen=True)
class Measurements:
    """The features of one eye. Lengths are in pixels of the photo.

    Attributes:
        disc_center: The (x, y) centroid of the optic disc.
        disc_diameter: The diameter of the circle of equal area.
        eye: `left` or `right`, from the side of the photo that the disc is on.
        crae: The central retinal artery equivalent, by Knudtson's revised formula.
        crve: The central retinal vein equivalent.
        avr: `crae / crve`.
        artery_width: The length-weighted mean width of the arteries.
        vein_width: The same for the veins.
        artery_tortuosity: Arc over chord between junctions, as a length-weighted
            interquartile mean.
        vein_tortuosity: The same for the veins.
        vessel_density: The fraction of the visible field of view that is vessel.
        fractal_dimension: The box-counting dimension of the vessels.
        reasons: For each field that is None, why it could not be measured.
    """

    disc_center: tuple[float, float] | None = None
    disc_diameter: float | None = None
    eye: Literal["left", "right"] | None = None
    crae: float | None = None
    crve: float | None = None
    avr: float | None = None
    artery_width: float | None = None
    vein_width: float | None = None
    artery_tortuosity: float | None = None
    vein_tortuosity: float | None = None
    vessel_density: float | None = None
    fractal_dimension: float | None = None
    reasons: dict[str, str] = field(default_factory=dict)


FEATURE_NAMES = tuple(f.name for f in dataclasses.fields(Measurements) if f.name != "reasons")


@dataclass(frozen=True)
class _Missing:
    reason: str


def measure(prediction: Prediction) -> Measurements:
    """Measure the result of `predict`. All features require the weights `dt_net.anatomy`.

    Returns:
        The features. All are None for a photo that is not gradable.

    Example:
        >>> from retina_nets import create_model, predict
        >>> measure(predict(create_model("dt_net.anatomy"), "examples/retina.jpg")).eye
        'left'
    """
    if not prediction.quality.gradable:
        reason = f"not gradable: {prediction.quality.reason}"
        return Measurements(reasons=dict.fromkeys(FEATURE_NAMES, reason))
    measurements = _measure_features(prediction.masks, prediction.fov)
    if measurements.vessel_density is None:
        return measurements
    return dataclasses.replace(measurements, vessel_density=prediction.vessel_density)


def measure_masks(
    *,
    artery: ImageLike | None = None,
    vein: ImageLike | None = None,
    optic_disc: ImageLike | None = None,
    fov: ImageLike | None = None,
    vessel: ImageLike | None = None,
) -> Measurements:
    """Measure binary masks from any source. Each is an array, a tensor, a PIL image or a path.

    Args:
        artery: The arteries. A crossing may be in this mask, in `vein`, or in both.
        vein: The veins.
        optic_disc: The optic disc.
        fov: The field of view. The default is the entire image.
        vessel: All vessels. The default is the union of `artery` and `vein`.

    Returns:
        The features. One that lacks a mask or cannot be measured is None, with a reason.

    Raises:
        RetinaNetsError: No mask is given, or the masks are not binary or differ in size.

    Example:
        >>> artery = np.zeros((200, 300), bool)
        >>> artery[100:108, 20:280] = True
        >>> round(measure_masks(artery=artery).artery_width, 1)
        8.0
    """
    sources = {ARTERY: artery, VEIN: vein, OPTIC_DISC: optic_disc, VESSEL: vessel, "fov": fov}
    masks = {name: _to_mask(source, name) for name, source in sources.items() if source is not None}
    if masks.keys() <= {"fov"}:
        raise RetinaNetsError("measure_masks requires artery, vein, optic_disc or vessel")
    shapes = {name: mask.shape for name, mask in masks.items()}
    if len(set(shapes.values())) > 1:
        raise ImageError(f"The masks differ in size: {shapes}")
    fov_mask = (
        masks.pop("fov") if fov is not None else np.ones(next(iter(shapes.values())), np.bool_)
    )
    if not fov_mask.any():
        raise ImageError("fov is empty")
    return _measure_features({name: mask & fov_mask for name, mask in masks.items()}, fov_mask)


def _to_mask(source: ImageLike, name: str) -> Mask:
    is_mask = isinstance(source, np.ndarray) and source.dtype == np.bool_ and source.ndim == 2
    return np.ascontiguousarray(source) if is_mask else read_mask(source, name)


def _measure_features(masks: Mapping[str, Mask], fov: Mask) -> Measurements:
    fov_area = int(np.count_nonzero(fov))
    fov_diameter = math.sqrt(4 / math.pi * fov_area)
    scale = min(1, _ANALYSIS_DIAMETER / fov_diameter)
    disc = caliber.measure_disc(masks[OPTIC_DISC], fov) if OPTIC_DISC in masks else None
    no_disc = _Missing(
        "no optic disc was found" if OPTIC_DISC in masks else "there is no optic_disc mask"
    )
    values: dict[str, Any] = {"eye": _determine_eye(disc, fov) if disc else no_disc}
    entire_disc = (
        _Missing("the optic disc is at the edge") if disc and disc.is_cut_off else disc or no_disc
    )
    for name in ("center", "diameter"):
        values[f"disc_{name}"] = getattr(entire_disc, name, entire_disc)
    for name, equivalent_name, coefficient in (
        (ARTERY, "crae", caliber.ARTERY_COEFFICIENT),
        (VEIN, "crve", caliber.VEIN_COEFFICIENT),
    ):
        segments = measure_segments(masks[name], scale) if name in masks else []
        no_vessel = _Missing(
            f"no {name} was found" if name in masks else f"there is no {name} mask"
        )
        values[f"{name}_width"] = _compute_mean_width(segments) if segments else no_vessel
        values[f"{name}_tortuosity"] = _compute_tortuosity(segments) if segments else no_vessel
        values[equivalent_name] = (
            _compute_equivalent(segments, entire_disc, fov, coefficient) if segments else no_vessel
        )
    missing = [values[name] for name in ("crae", "crve") if isinstance(values[name], _Missing)]
    values["avr"] = missing[0] if missing else values["crae"] / values["crve"]
    values |= _measure_tree(merge_vessel_maps(masks), fov_area, fov_diameter, scale)
    reasons = {n: values[n].reason for n in FEATURE_NAMES if isinstance(values[n], _Missing)}
    return Measurements(**{name: values[name] for name in values.keys() - reasons}, reasons=reasons)


def _determine_eye(disc: caliber.Disc, fov: Mask) -> str | _Missing:
    """In an upright photo of the macula, the disc is on the side of the eye."""
    left, _, width, _ = cv2.boundingRect(fov.view(np.uint8))
    offset = (disc.center[0] - left) / width - 0.5
    if abs(offset) < _MIN_DISC_OFFSET:
        return _Missing("the optic disc is near the center")
    return "right" if offset > 0 else "left"


def _compute_mean_width(segments: Sequence[Segment]) -> float:
    widths = [np.nanmean(segment.widths) for segment in segments]
    return float(np.average(widths, weights=[segment.length for segment in segments]))


def _compute_tortuosity(segments: Sequence[Segment]) -> float | _Missing:
    arcs = np.array([segment.length for segment in segments])
    chords = np.array([math.dist(segment.points[0], segment.points[-1]) for segment in segments])
    is_open = chords > 0.15 * arcs  # The ratio of a closed loop is unbounded.
    if not is_open.any():
        return _Missing("all segments are closed loops")
    # A plain mean would follow the few long arcs whose side branches are missing from the mask.
    ratios, weights = arcs[is_open] / chords[is_open], arcs[is_open]
    middle_half = np.linspace(0.25, 0.75, 101)
    return float(np.quantile(ratios, middle_half, weights=weights, method="inverted_cdf").mean())


def _compute_equivalent(
    segments: Sequence[Segment], disc: caliber.Disc | _Missing, fov: Mask, coefficient: float
) -> float | _Missing:
    if isinstance(disc, _Missing):
        return disc
    angles = np.linspace(0, 2 * np.pi, 90, endpoint=False)
    circle = (
        np.column_stack([np.cos(angles), np.sin(angles)])
        * disc.diameter
        * np.mean(caliber.ZONE_RADII)
    )
    if caliber.compute_visible_fraction(circle + disc.center, fov) < _MIN_VISIBLE_ZONE:
        return _Missing("the optic disc is too near the edge for the measuring zone")
    circles = caliber.measure_trunk_widths(segments, disc, fov)
    if (count := max(map(len, circles))) < caliber.VESSEL_COUNT:
        return _Missing(f"only {count} of the six vessels were found in the measuring zone")
    return float(np.mean([caliber.combine_widths(widths, coefficient) for widths in circles]))


def _measure_tree(
    vessel: Mask | None, fov_area: int, fov_diameter: float, scale: float
) -> dict[str, Any]:
    points = (
        None
        if vessel is None
        else cv2.findNonZero((reduce_mask(vessel, scale) > 85).view(np.uint8))
    )
    if vessel is None or points is None:
        reason = "there is no vessel mask" if vessel is None else "no vessel was found"
        return dict.fromkeys(("vessel_density", "fractal_dimension"), _Missing(reason))
    return {
        "vessel_density": int(np.count_nonzero(vessel)) / fov_area,
        "fractal_dimension": compute_fractal_dimension(points.reshape(-1, 2), fov_diameter * scale),
    }
