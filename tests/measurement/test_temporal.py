"""The temporal region's fields, the eye and the coverage of regions, on drawn eyes."""

import math

import numpy as np
import pytest
from support.shapes import (
    CENTER,
    SIZE,
    build_tree,
    draw_circle,
    draw_curves,
    rotate_points,
    sample_line,
)

from retina_nets import Quality, measure_masks
from retina_nets.measurement import (
    FEATURE_NAMES,
    MEASUREMENT_COLUMNS,
    VESSEL_COLUMNS,
    analyze_masks,
)

DIAMETER = 130
OUTER = 2.5 * DIAMETER
DISC, FOV = draw_circle(DIAMETER / 2), draw_circle(440)
RIGHT_FOVEA = tuple(CENTER + np.array([340, 0]))


def draw_rays(angles, widths, rotation=0, stop=400):
    line = sample_line((70, 0), (stop, 0))
    return draw_curves(
        [(rotate_points(line, rotation + a), w) for a, w in zip(angles, widths, strict=True)]
    )


@pytest.fixture(scope="module")
def masks():
    return {
        "artery": draw_curves(build_tree([12] * 6, 0.7, 400)),
        "vein": draw_curves(build_tree([16] * 6, 1.2, 400)),
        "optic_disc": DISC,
    }


@pytest.mark.parametrize("seed", range(6))
def test_widths_and_density_at_any_rotation(seed):
    rng = np.random.default_rng(seed)
    rotation = seed * math.pi + rng.uniform(-0.7, 0.7) + (seed >= 4) * math.pi / 2
    arteries, veins = rng.uniform(10, 16, 2), rng.uniform(15, 22, 2)
    # Each class has a thin vessel on the first arcade's side, and a wide nasal one.
    result = measure_masks(
        artery=draw_rays([0.8, -0.8, 0.15, 2.2], [*arteries, 6, 20], rotation),
        vein=draw_rays([1.25, -1.25, 0.45, -2.4], [*veins, 7, 25], rotation),
        optic_disc=DISC,
        fov=FOV,
        fovea=rotate_points([340, 0], rotation),
    )
    area = (arteries.sum() + veins.sum() + 13) * (0.65 - 0.25) * 340
    expected = {
        "temporal_artery_width": arteries.mean(),
        "temporal_vein_width": veins.mean(),
        "temporal_avr": arteries.sum() / veins.sum(),
        "temporal_density": area / (math.pi / 2 * (0.65**2 - 0.25**2) * 340**2),
        "disc_fovea_distance": 340,
        "zone_coverage": 1,
    }
    assert {name: getattr(result, name) for name in expected} == pytest.approx(expected, rel=0.02)
    assert result.eye == (("left", "right")[seed % 2] if seed < 4 else None)


@pytest.mark.parametrize("seed", range(4))
def test_tortuosity_is_the_geometric_mean_over_windows(seed):
    rng = np.random.default_rng(seed)
    rotation = seed * math.pi + rng.uniform(-1.5, 1.5)
    radii = {"artery": rng.uniform(45, 55), "vein": rng.uniform(60, 70)}
    trees, angles = {}, np.linspace(0.3, 6, 2000)
    for (name, radius), side in zip(radii.items(), (1, -1), strict=True):
        arc = radius * np.column_stack([np.cos(angles), np.sin(angles)]) + [190, side * 120]
        # The straight nasal vessels converge on the disc, and are outside the region.
        trees[name] = draw_curves([(rotate_points(arc, rotation), 9)]) | draw_rays(
            math.pi + side * np.array([0.2, 0.6, 1, 1.4]), [12] * 4, rotation
        )
    result = measure_masks(**trees, optic_disc=DISC, fovea=rotate_points([340, 0], rotation))
    for name, radius in radii.items():
        half_angle = DIAMETER / 4 / radius
        excess = getattr(result, f"temporal_{name}_tortuosity") - 1
        assert excess == pytest.approx(half_angle / math.sin(half_angle) - 1, rel=0.02)


@pytest.mark.parametrize("distance", [0.3, 1.2, 1.45])
def test_zone_coverage_and_its_minimum(distance, masks):
    def compute_segment_area(radius):
        ratio = min(1, distance / radius)
        return radius**2 * (math.acos(ratio) - ratio * math.sqrt(1 - ratio**2))

    expected = 1 - (compute_segment_area(1.5) - compute_segment_area(1)) / (1.25 * math.pi)
    visible = FOV & (np.arange(SIZE) > CENTER[0] - distance * DIAMETER)
    result = measure_masks(**masks, fov=FOV, visible=visible, fovea=RIGHT_FOVEA)
    assert result.zone_coverage == pytest.approx(expected, rel=0.005)
    assert (result.crae is None) == (result.avr is None) == (expected < 0.95)
    assert result.temporal_avr == pytest.approx(0.75, rel=0.02)


def test_hidden_temporal_region_has_no_values(masks):
    visible = FOV & ~draw_circle(150, RIGHT_FOVEA - np.array([110, 0]))
    reasons = measure_masks(**masks, fov=FOV, visible=visible, fovea=RIGHT_FOVEA).reasons
    temporal_reasons = {reasons[name] for name in FEATURE_NAMES if name.startswith("temporal")}
    assert temporal_reasons == {"less than 80% of the temporal region is visible"}


def test_absent_vessels_never_count_as_zero():
    angles = np.arange(6) + 0.2
    artery = draw_rays(angles[:2], [12] * 2) | draw_rays(angles[2:], [12] * 4, stop=155)
    result = measure_masks(artery=artery, optic_disc=DISC, fovea=RIGHT_FOVEA)
    assert result.crae == pytest.approx(1.7484 * 12, rel=0.02)
    assert "arcade was not found" in result.reasons["temporal_artery_width"]


@pytest.mark.parametrize(
    ("fovea_offset", "laterality", "expected"),
    [(330, "left", "left"), (330, "right", None), (None, "right", "right"), (None, None, "left")],
)
def test_eye_never_contradicts_the_laterality(fovea_offset, laterality, expected):
    result = measure_masks(
        optic_disc=draw_circle(60, (200, 450)),
        fov=FOV,
        fovea=fovea_offset and (200 + fovea_offset, 470),
        laterality=laterality,
    )
    assert result.eye == expected


def test_fovea_overrides_the_side_of_the_disc():
    disc = draw_circle(50, (320, 450))
    assert measure_masks(optic_disc=disc, fov=FOV, fovea=(60, 470)).eye == "right"


def test_rows_vessels_and_regions(masks):
    features = analyze_masks(masks, fov=FOV, fovea=RIGHT_FOVEA, microns_per_pixel=5)
    row = features.measurements.to_row()
    assert tuple(row) == MEASUREMENT_COLUMNS
    names = "temporal_vein_width_um", "temporal_vein_width_dd", "disc_diameter_um", "fovea_x"
    expected = 80, 16 / DIAMETER, 5 * DIAMETER, RIGHT_FOVEA[0]
    assert [row[name] for name in names] == pytest.approx(expected, rel=0.02)
    assert sum("crae" in vessel.fields for vessel in features.vessels) == 6
    arcades = [vessel for vessel in features.vessels if "temporal_vein_width" in vessel.fields]
    rows = [vessel.to_row(5) for vessel in arcades]
    assert {(tuple(row), row["class"], round(row["width_um"], -1)) for row in rows} == {
        (VESSEL_COLUMNS, "vein", 80)
    }
    assert {(row["x"] > CENTER[0], row["y"] > CENTER[1]) for row in rows} == {
        (True, True),
        (True, False),
    }
    (outline,) = features.regions["temporal"].compute_outlines()
    assert outline.min(0) == pytest.approx(CENTER - [0, OUTER], abs=1)
    assert outline.max(0) == pytest.approx(CENTER + OUTER, abs=1)


def test_nothing_is_measured_if_the_photo_is_not_gradable(masks):
    features = analyze_masks(masks, quality=Quality(False, "blurred", 0.2), laterality="left")
    row = features.measurements.to_row()
    assert {value for value in row.values() if value} == {"all: not gradable: blurred"}
    assert (features.vessels, features.regions) == ([], {})
