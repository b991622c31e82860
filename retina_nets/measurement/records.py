"""The results of a measurement, and their rows in a table."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from retina_nets.data.arrays import ImageArray
from retina_nets.data.decoding import Laterality


@dataclass(frozen=True)
class Measurements:
    """The features of one eye. Lengths are in pixels of the photo.

    Attributes:
        disc_center: The (x, y) centroid of the optic disc.
        disc_diameter: The diameter of the circle of equal area.
        eye: `left` or `right`.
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
        fovea_center: The (x, y) center of the fovea.
        disc_fovea_distance: The distance between the two centers.
        zone_coverage: The visible fraction of the zone of `crae` and `crve`.
        temporal_artery_width: The mean width of the widest artery of each temporal arcade.
        temporal_vein_width: The same for the veins.
        temporal_avr: `temporal_artery_width / temporal_vein_width`.
        temporal_artery_tortuosity: 1 plus the geometric mean of `arc / chord - 1`, in sliding
            windows along the arteries of the temporal region.
        temporal_vein_tortuosity: The same for the veins.
        temporal_density: The fraction of the inner temporal region that is vessel.
        microns_per_pixel: The scale, if it is known.
        reasons: For each feature that is None, why it could not be measured.
    """

    disc_center: tuple[float, float] | None = None
    disc_diameter: float | None = None
    eye: Laterality | None = None
    crae: float | None = None
    crve: float | None = None
    avr: float | None = None
    artery_width: float | None = None
    vein_width: float | None = None
    artery_tortuosity: float | None = None
    vein_tortuosity: float | None = None
    vessel_density: float | None = None
    fractal_dimension: float | None = None
    fovea_center: tuple[float, float] | None = None
    disc_fovea_distance: float | None = None
    zone_coverage: float | None = None
    temporal_artery_width: float | None = None
    temporal_vein_width: float | None = None
    temporal_avr: float | None = None
    temporal_artery_tortuosity: float | None = None
    temporal_vein_tortuosity: float | None = None
    temporal_density: float | None = None
    microns_per_pixel: float | None = None
    reasons: dict[str, str] = field(default_factory=dict)

    def to_row(self) -> dict[str, Any]:
        """Return the columns of `measurements.csv`, with lengths in each available unit."""
        row = dataclasses.asdict(self)
        row["disc_x"], row["disc_y"] = self.disc_center or (None, None)
        row["fovea_x"], row["fovea_y"] = self.fovea_center or (None, None)
        row |= _convert_lengths(
            row, _WIDTH_NAMES, "dd", self.disc_diameter and 1 / self.disc_diameter
        )
        row |= _convert_lengths(row, _LENGTH_NAMES, "um", self.microns_per_pixel)
        names_by_reason: dict[str, list[str]] = {}
        for name, reason in self.reasons.items():
            names_by_reason.setdefault(reason, []).append(name)
        row["missing"] = "; ".join(
            f"{'all' if len(names) == len(FEATURE_NAMES) else ', '.join(names)}: {reason}"
            for reason, names in names_by_reason.items()
        )
        return _select_columns(row, MEASUREMENT_COLUMNS)


@dataclass(frozen=True, eq=False)
class MeasuredVessel:
    """An artery or a vein between two junctions, in pixels of the photo.

    Attributes:
        class_name: `artery` or `vein`.
        points: The (n, 2) centerline, as (x, y).
        width: The mean width.
        length: The arc length.
        fields: The fields of `Measurements` that it contributes to.
    """

    class_name: str
    points: ImageArray = field(repr=False)
    width: float
    length: float
    fields: tuple[str, ...]

    @property
    def position(self) -> tuple[float, float]:
        """The (x, y) midpoint of the centerline."""
        x, y = self.points[len(self.points) // 2].tolist()
        return x, y

    def to_row(self, microns_per_pixel: float | None = None) -> dict[str, Any]:
        """Return the columns of `vessels.csv`."""
        x, y = self.position
        row = vars(self) | {
            "class": self.class_name,
            "x": x,
            "y": y,
            "fields": " ".join(self.fields),
        }
        row |= _convert_lengths(row, ("width", "length"), "um", microns_per_pixel)
        return _select_columns(row, VESSEL_COLUMNS)


FEATURE_NAMES = tuple(f.name for f in dataclasses.fields(Measurements))[:-2]
_WIDTH_NAMES = "crae", "crve", *(name for name in FEATURE_NAMES if name.endswith("_width"))
_LENGTH_NAMES = "disc_diameter", "disc_fovea_distance", *_WIDTH_NAMES
MEASUREMENT_COLUMNS = (
    *("disc_x", "disc_y", "fovea_x", "fovea_y"),
    *(name for name in FEATURE_NAMES if not name.endswith("_center")),
    *(f"{name}_dd" for name in _WIDTH_NAMES),
    "microns_per_pixel",
    *(f"{name}_um" for name in _LENGTH_NAMES),
    "missing",
)
VESSEL_COLUMNS = "class", "x", "y", "width", "length", "width_um", "length_um", "fields"


def _convert_lengths(
    row: dict[str, Any], names: Iterable[str], unit: str, factor: float | None
) -> dict[str, float | None]:
    return {f"{name}_{unit}": row[name] and factor and row[name] * factor for name in names}


def _select_columns(row: dict[str, Any], columns: Iterable[str]) -> dict[str, Any]:
    return {
        name: float(f"{row[name]:.6g}") if isinstance(row[name], float) else row[name]
        for name in columns
    }
