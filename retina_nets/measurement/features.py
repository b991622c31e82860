"""The definition of each feature, as one property of `Features`."""

__lazy_modules__ = ["cv2"]

import math
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

import cv2
import numpy as np

from retina_nets.data.arrays import Mask
from retina_nets.data.classes import ARTERY, OPTIC_DISC, VEIN, merge_vessel_maps
from retina_nets.data.decoding import Laterality
from retina_nets.inference.masks import compute_equivalent_diameter, reduce_mask, sample_mask
from retina_nets.inference.optic_disc import Disc, Point, find_disc
from retina_nets.measurement import caliber, tortuosity
from retina_nets.measurement.fractal import compute_fractal_dimension
from retina_nets.measurement.records import FEATURE_NAMES, MeasuredVessel, Measurements
from retina_nets.measurement.regions import Region
from retina_nets.measurement.skeleton import is_noise
from retina_nets.measurement.widths import (
    Estimate,
    MissingFeatureError,
    Segment,
    measure_segments,
)

# Radii, in disc diameters from the disc's center
_ZONE_RADII = 1.0, 1.5
_TEMPORAL_RADII = 1.0, 2.5
_WINDOW_LENGTH = 0.5  # Of the temporal tortuosity, in disc diameters
# Radii of `temporal_density`, in disc-fovea distances. They exclude the macula, where thin vessels
# are lost in the shadow of a disc-centered photo.
_DENSITY_RADII = 0.25, 0.65
# The visible fractions that a region requires
_MIN_ZONE_COVERAGE = 0.95
_MIN_TEMPORAL_COVERAGE = 0.8
_MIN_FOV_COVERAGE = 0.5
_ANALYSIS_DIAMETER = 1024  # Larger fields of view are reduced to this to find the centerlines.
_MIN_DISC_OFFSET = 0.12  # Of the width of the field of view, to determine the eye without a fovea


class Features:
    """The analysis of one eye. Read `measurements`, `vessels` and `regions`.

    Each field of `Measurements` is a property, which raises `MissingFeatureError` with the reason
    if it has no value. The disc and the centerlines are computed once, for all fields.
    """

    def __init__(
        self,
        masks: Mapping[str, Mask],
        fovea: Point | None,
        laterality: Laterality | None,
        microns_per_pixel: float | None,
        exclusion_reason: str | None = None,
    ) -> None:
        self._masks, self._fovea, self._laterality = masks, fovea, laterality
        self._microns_per_pixel = None if microns_per_pixel is None else float(microns_per_pixel)
        self._exclusion_reason = exclusion_reason
        self._segments: dict[str, list[Segment]] = {}
        self._fields_by_segment: dict[Segment, list[str]] = defaultdict(list)

    @cached_property
    def measurements(self) -> Measurements:
        """The value of each field, or the reason why it is missing."""
        values, reasons = {}, {}
        for name in FEATURE_NAMES:
            try:
                values[name] = getattr(self, name)
            except MissingFeatureError as error:
                reasons[name] = self._exclusion_reason or str(error)
        return Measurements(**values, microns_per_pixel=self._microns_per_pixel, reasons=reasons)

    @cached_property
    def vessels(self) -> list[MeasuredVessel]:
        """The arteries and veins, each with the fields that it contributes to."""
        field_names = [name for name in FEATURE_NAMES if name not in self.measurements.reasons]
        return [
            MeasuredVessel(
                class_name,
                segment.points,
                segment.width,
                segment.length,
                tuple(name for name in field_names if name in self._fields_by_segment[segment]),
            )
            for class_name, segments in self._segments.items()
            for segment in segments
        ]

    @cached_property
    def regions(self) -> dict[str, Region]:
        """The `zone` of `crae` and `crve`, and the regions `temporal` and `temporal_density`."""
        regions = {}
        with suppress(MissingFeatureError):
            regions["zone"] = self._zone
            regions["temporal"] = self._temporal_region
            regions["temporal_density"] = self._density_region
        return regions

    # The landmarks

    @property
    def disc_center(self) -> Point:
        return self._complete_disc.center

    @property
    def disc_diameter(self) -> float:
        return self._complete_disc.diameter

    @property
    def fovea_center(self) -> Point:
        if self._fovea is None:
            raise MissingFeatureError("there is no fovea")
        if not sample_mask(self._get_mask("fov"), np.array([self._fovea]))[0]:
            raise MissingFeatureError("the fovea is outside the field of view")
        return self._fovea

    @property
    def disc_fovea_distance(self) -> float:
        return math.dist(self.disc_center, self.fovea_center)

    @property
    def eye(self) -> Laterality:
        """In an upright photo of a right eye, the disc is to the right of the macula."""
        if self._laterality and (self._fovea is None or isinstance(self._disc_or_reason, str)):
            return self._laterality
        x, y = self._disc.center
        if self._fovea is None:
            left, _, width, _ = cv2.boundingRect(self._get_mask("fov").view(np.uint8))
            if abs(offset := (x - left) / width - 0.5) < _MIN_DISC_OFFSET:
                raise MissingFeatureError(
                    "there is no fovea, and the optic disc is near the center"
                )
        elif abs(offset := x - self._fovea[0]) < abs(y - self._fovea[1]):
            raise MissingFeatureError("the fovea is above or below the optic disc")
        if self._laterality == ("left" if offset > 0 else "right"):
            raise MissingFeatureError(f"the fovea contradicts the laterality {self._laterality!r}")
        return "right" if offset > 0 else "left"

    # The zone around the disc

    @cached_property
    def zone_coverage(self) -> float:
        return self._zone.compute_coverage(self._get_mask("visible"))

    @cached_property
    def crae(self) -> float:
        return self._record_estimate(
            "crae", self._compute_equivalent(ARTERY, caliber.ARTERY_COEFFICIENT)
        )

    @cached_property
    def crve(self) -> float:
        return self._record_estimate(
            "crve", self._compute_equivalent(VEIN, caliber.VEIN_COEFFICIENT)
        )

    @property
    def avr(self) -> float:
        return self.crae / self.crve

    # The temporal region

    @cached_property
    def temporal_artery_width(self) -> float:
        return self._record_estimate("temporal_artery_width", self._compute_arcade_width(ARTERY))

    @cached_property
    def temporal_vein_width(self) -> float:
        return self._record_estimate("temporal_vein_width", self._compute_arcade_width(VEIN))

    @property
    def temporal_avr(self) -> float:
        return self.temporal_artery_width / self.temporal_vein_width

    @property
    def temporal_artery_tortuosity(self) -> float:
        return self._record_estimate(
            "temporal_artery_tortuosity", self._compute_local_tortuosity(ARTERY)
        )

    @property
    def temporal_vein_tortuosity(self) -> float:
        return self._record_estimate(
            "temporal_vein_tortuosity", self._compute_local_tortuosity(VEIN)
        )

    @property
    def temporal_density(self) -> float:
        vessel, region = self._visible_vessels, self._density_region
        coverage = region.compute_coverage(self._get_mask("visible"))
        _require_coverage("temporal region", coverage, _MIN_TEMPORAL_COVERAGE)
        if not (vessel_coverage := region.compute_coverage(vessel)):
            raise MissingFeatureError("no vessel was found in the temporal region")
        return vessel_coverage / coverage

    # The entire field of view

    @property
    def artery_width(self) -> float:
        return self._record_estimate(
            "artery_width", caliber.compute_mean_width(self._trace_vessels(ARTERY))
        )

    @property
    def vein_width(self) -> float:
        return self._record_estimate(
            "vein_width", caliber.compute_mean_width(self._trace_vessels(VEIN))
        )

    @property
    def artery_tortuosity(self) -> float:
        estimate = tortuosity.compute_segment_tortuosity(self._trace_vessels(ARTERY))
        return self._record_estimate("artery_tortuosity", estimate)

    @property
    def vein_tortuosity(self) -> float:
        estimate = tortuosity.compute_segment_tortuosity(self._trace_vessels(VEIN))
        return self._record_estimate("vein_tortuosity", estimate)

    @property
    def vessel_density(self) -> float:
        vessel_area = int(np.count_nonzero(self._visible_vessels))
        return vessel_area / int(np.count_nonzero(self._get_mask("visible")))

    @property
    def fractal_dimension(self) -> float:
        points = cv2.findNonZero(reduce_mask(self._visible_vessels, self._scale).view(np.uint8))
        if points is None:
            raise MissingFeatureError("no vessel was found")
        return compute_fractal_dimension(points.reshape(-1, 2), self._fov_diameter * self._scale)

    # What several fields share

    @cached_property
    def _fov_diameter(self) -> float:
        return compute_equivalent_diameter(self._get_mask("fov"))

    @property
    def _scale(self) -> float:
        return min(1, _ANALYSIS_DIAMETER / self._fov_diameter)

    @cached_property
    def _disc_or_reason(self) -> Disc | str:
        if OPTIC_DISC not in self._masks:
            return f"there is no {OPTIC_DISC} mask"
        vessel = merge_vessel_maps(self._masks)
        return find_disc(self._masks[OPTIC_DISC], vessel, self._masks["fov"], self._fovea)

    @property
    def _disc(self) -> Disc:
        if isinstance(self._disc_or_reason, str):
            raise MissingFeatureError(self._disc_or_reason)
        return self._disc_or_reason

    @property
    def _complete_disc(self) -> Disc:
        if self._disc.is_truncated:
            raise MissingFeatureError("the optic disc is at the edge")
        return self._disc

    @property
    def _zone(self) -> Region:
        inner, outer = (radius * self.disc_diameter for radius in _ZONE_RADII)
        return Region(self.disc_center, inner, outer)

    @property
    def _temporal_region(self) -> Region:
        inner, outer = (radius * self.disc_diameter for radius in _TEMPORAL_RADII)
        x, y = np.subtract(self.fovea_center, self.disc_center)
        return Region(self.disc_center, inner, outer, math.atan2(y, x))

    @property
    def _density_region(self) -> Region:
        inner, outer = (radius * self.disc_fovea_distance for radius in _DENSITY_RADII)
        return Region(self.disc_center, inner, outer, self._temporal_region.direction)

    @cached_property
    def _visible_temporal_region(self) -> Region:
        coverage = self._temporal_region.compute_coverage(self._get_mask("visible"))
        _require_coverage("temporal region", coverage, _MIN_TEMPORAL_COVERAGE)
        return self._temporal_region

    @cached_property
    def _visible_vessels(self) -> Mask:
        if (vessel := merge_vessel_maps(self._masks)) is None:
            raise MissingFeatureError("there is no vessel mask")
        return self._limit_to_visible(vessel, "vessel")

    def _get_mask(self, name: str) -> Mask:
        if name not in self._masks:
            raise MissingFeatureError(f"there is no {name} mask")
        return self._masks[name]

    def _limit_to_visible(self, mask: Mask, class_name: str) -> Mask:
        visible = self._get_mask("visible")
        coverage = np.count_nonzero(visible) / np.count_nonzero(self._get_mask("fov"))
        _require_coverage("field of view", float(coverage), _MIN_FOV_COVERAGE)
        if not (mask := mask & visible).any():
            raise MissingFeatureError(f"no {class_name} was found")
        return mask

    def _trace_vessels(self, class_name: str) -> list[Segment]:
        if class_name not in self._segments:
            mask = self._limit_to_visible(self._get_mask(class_name), class_name)
            if is_noise(reduce_mask(mask, self._scale)):
                raise MissingFeatureError(f"the {class_name} mask is noise, not a vessel tree")
            self._segments[class_name] = measure_segments(mask, self._scale)
        if not self._segments[class_name]:
            raise MissingFeatureError(f"no {class_name} was found")
        return self._segments[class_name]

    def _compute_equivalent(self, class_name: str, coefficient: float) -> Estimate:
        segments = self._trace_vessels(class_name)
        _require_coverage("measuring zone", self.zone_coverage, _MIN_ZONE_COVERAGE)
        return caliber.compute_equivalent(
            segments, self._zone, self._get_mask("visible"), coefficient
        )

    def _compute_arcade_width(self, class_name: str) -> Estimate:
        segments = self._trace_vessels(class_name)
        return caliber.compute_arcade_width(segments, self._visible_temporal_region)

    def _compute_local_tortuosity(self, class_name: str) -> Estimate:
        return tortuosity.compute_window_tortuosity(
            self._trace_vessels(class_name),
            self._visible_temporal_region,
            _WINDOW_LENGTH * self.disc_diameter,
        )

    def _record_estimate(self, field_name: str, estimate: Estimate) -> float:
        for segment in estimate.segments:
            self._fields_by_segment[segment].append(field_name)
        return estimate.value


def _require_coverage(region_name: str, coverage: float, minimum: float) -> None:
    if coverage < minimum:
        raise MissingFeatureError(f"less than {minimum:.0%} of the {region_name} is visible")
