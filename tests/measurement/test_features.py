"""Measurements of drawn shapes against their geometry."""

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

from retina_nets import RetinaNetsError, measure_masks
from retina_nets.measurement.caliber import combine_widths
from retina_nets.measurement.widths import measure_segments

DISC_DIAMETER = 130


def sample_width_and_angle(seed):
    rng = np.random.default_rng(seed)
    return rng, rng.uniform(6, 25), rng.uniform(0, 2 * np.pi)


def compute_knudtson(widths, coefficient):
    """The pairing of six widths, written out."""
    a, b, c, d, e, f = sorted(widths)[-6:]
    low, middle, high = sorted(coefficient * math.hypot(*pair) for pair in ((a, f), (b, e), (c, d)))
    return coefficient * math.hypot(coefficient * math.hypot(low, high), middle)


@pytest.mark.parametrize("seed", range(20))
def test_line(seed):
    _, width, angle = sample_width_and_angle(seed)
    result = measure_masks(
        artery=draw_curves([(rotate_points(sample_line((-300, 0), (300, 0)), angle), width)])
    )
    assert result.artery_width == pytest.approx(width, rel=0.02)
    assert result.artery_tortuosity == pytest.approx(1, rel=0.005)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("tips", ["round", "flat"])
def test_arc(seed, tips):
    rng, width, angle = sample_width_and_angle(seed)
    radius, half_angle = rng.uniform(150, 400), rng.uniform(0.4, np.pi / 2)
    angles = np.linspace(-half_angle, half_angle, 5000)
    mask = draw_curves(
        [(rotate_points(radius * np.column_stack([np.cos(angles), np.sin(angles)]), angle), width)]
    )
    if tips == "flat":
        y, x = np.indices(mask.shape)
        mask &= np.cos(np.arctan2(y - CENTER[1], x - CENTER[0]) - angle) >= np.cos(half_angle)
    result = measure_masks(vein=mask)
    assert result.vein_width == pytest.approx(width, rel=0.02)
    assert result.vein_tortuosity == pytest.approx(half_angle / np.sin(half_angle), rel=0.005)


@pytest.mark.parametrize("seed", range(8))
def test_sinusoid(seed):
    _, width, angle = sample_width_and_angle(seed)
    x = np.linspace(-300, 300, 5000)
    curve = np.column_stack([x, 30 * np.sin(x * np.pi / 100)])
    result = measure_masks(vein=draw_curves([(rotate_points(curve, angle), width)]))
    assert result.vein_tortuosity == pytest.approx(
        np.hypot(*np.diff(curve.T)).sum() / 600, rel=0.005
    )


@pytest.mark.parametrize(("arc_count", "expected"), [(1, 1), (3, (1 + np.pi / 2) / 2)])
def test_tortuosity_is_the_mean_of_the_middle_half(arc_count, expected):
    angles = np.linspace(0, np.pi, 2000)
    semicircle = 100 * np.column_stack([np.cos(angles), np.sin(angles)])
    curves = [(semicircle + np.array([150 + 280 * index, 100]), 8) for index in range(arc_count)]
    curves += [(sample_line((50, y), (50 + 150 * np.pi, y)), 8) for y in (500, 700)]
    if arc_count == 1:  # The arc is then a fifth of the length, and otherwise half of it.
        curves += [(sample_line((50, 800), (50 + 100 * np.pi, 800)), 8)]
    result = measure_masks(vein=draw_curves(curves))
    assert result.vein_tortuosity == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("seed", range(8))
def test_tree(seed):
    rng, _, angle = sample_width_and_angle(seed)
    artery_widths, vein_widths = rng.uniform(9, 18, 7), rng.uniform(12, 25, 7)
    fork_radius = (175, 240)[seed % 2]  # Inside the zone, and beyond it
    arteries = build_tree(artery_widths, angle, fork_radius)
    veins = build_tree(vein_widths, angle + np.pi / 7, fork_radius)
    result = measure_masks(
        artery=draw_curves(arteries),
        vein=draw_curves(veins),
        optic_disc=draw_circle(DISC_DIAMETER / 2),
        fov=draw_circle(440),
    )
    crae, crve = compute_knudtson(artery_widths, 0.88), compute_knudtson(vein_widths, 0.95)
    assert [result.crae, result.crve, result.avr] == pytest.approx(
        [crae, crve, crae / crve], rel=0.02
    )
    assert [*result.disc_center, result.disc_diameter] == pytest.approx(
        [*CENTER, DISC_DIAMETER], abs=0.2
    )
    mean_width = np.average(
        [width for _, width in veins], weights=[len(points) for points, _ in veins]
    )
    assert result.vein_width == pytest.approx(mean_width, rel=0.02)
    assert result.artery_tortuosity == pytest.approx(1, rel=0.005)


def test_a_broken_vessel_is_not_counted_twice():
    widths = [14, 6, 6, 6, 6, 6, 6]
    curves = build_tree(widths, 0, 300)[3:]
    for start, stop in (((70, -15), (152, -15)), ((153, 15), (300, 15))):
        curves.append((rotate_points(sample_line(start, stop), 0), widths[0]))
    result = measure_masks(
        artery=draw_curves(curves), optic_disc=draw_circle(DISC_DIAMETER / 2), fov=draw_circle(440)
    )
    assert result.crae == pytest.approx(compute_knudtson(widths, 0.88), rel=0.03)


def test_truncated_disc_has_no_diameter():
    result = measure_masks(optic_disc=draw_circle(65, (30, 450)), fov=draw_circle(440))
    assert (result.eye, result.reasons["disc_diameter"]) == (
        "left",
        "the optic disc is at the edge",
    )


def test_a_vessel_that_leaves_the_field_of_view_in_the_zone_counts_in_full():
    widths = [18, 9, 9, 9, 9, 9, 9]
    fov = draw_circle(440) & (np.arange(SIZE) < CENTER[0] + 180)
    result = measure_masks(
        artery=draw_curves(build_tree(widths, 0, 300)),
        optic_disc=draw_circle(DISC_DIAMETER / 2),
        fov=fov,
    )
    assert result.crae == pytest.approx(compute_knudtson(widths, 0.88), rel=0.02)


@pytest.mark.parametrize("factor", [2, 3, 5])
def test_a_large_mask_gives_the_same_geometry(factor):
    angles = np.linspace(-1, 1, 5000)
    arc = rotate_points(300 * np.column_stack([np.cos(angles), np.sin(angles)]), factor)
    result = measure_masks(vein=draw_curves([(arc, 9)]).repeat(factor, 0).repeat(factor, 1))
    assert result.vein_width == pytest.approx(9 * factor, rel=0.02)
    assert result.vein_tortuosity == pytest.approx(1 / np.sin(1), rel=0.005)


def test_fractal_dimension():
    trees = [
        draw_curves(build_tree([6, 9, 14, 20, 25], angle, 200)) for angle in np.linspace(0, 1, 6)
    ]
    dimensions = [measure_masks(vessel=tree).fractal_dimension for tree in trees]
    assert np.ptp(dimensions) < 0.02 * min(dimensions)
    line = draw_curves([(sample_line((20, 100), (880, 800)), 1.5)])
    assert measure_masks(vessel=line).fractal_dimension == pytest.approx(1, abs=0.06)
    assert measure_masks(vessel=draw_circle(350)).fractal_dimension == pytest.approx(2, abs=0.12)


@pytest.mark.parametrize("seed", range(10))
def test_crossings_gaps_and_spurs_do_not_split_a_vessel(seed):
    rng, width, angle = sample_width_and_angle(seed)
    line = sample_line((-300, 0), (300, 0))
    crossing = draw_curves(
        [(rotate_points(line, angle + turn), width) for turn in (0, rng.uniform(0.8, 1.5))]
    )
    gap = draw_curves([(rotate_points(line, angle), width)]) & ~draw_curves(
        [(rotate_points(line, angle + 1.4), 14)]
    )
    spur = draw_curves(
        [
            (rotate_points(line, angle), width),
            (rotate_points(sample_line((0, 0), (0, 0.8 * width)), angle), 4),
        ]
    )
    for mask, segment_count in ((crossing, 2), (gap, 1), (spur, 1)):
        lengths = [segment.length for segment in measure_segments(mask, 1)]
        assert lengths == pytest.approx([600] * segment_count, rel=0.01)


def test_knudtson_formula_for_equal_widths():
    assert combine_widths([10] * 6, 0.88) == pytest.approx(17.484, abs=1e-3)


def test_long_and_dense_trees_need_no_recursion():
    mask = np.zeros((SIZE, SIZE), bool)
    mask[np.arange(SIZE) % 30 < 6] = True
    mask[:, np.arange(SIZE) % 30 < 6] = True
    assert measure_masks(artery=mask).artery_width == pytest.approx(6, rel=0.05)


@pytest.mark.parametrize(("center_x", "eye"), [(200, "left"), (700, "right"), (460, None)])
def test_eye(center_x, eye):
    assert (
        measure_masks(optic_disc=draw_circle(60, (center_x, 450)), fov=draw_circle(440)).eye == eye
    )


@pytest.mark.parametrize(
    ("disc_center", "trunk_count", "reason"),
    [
        (None, 6, "no optic disc"),
        ((200, 300), 6, "do not converge"),
        (CENTER, 5, "only 5"),
        (CENTER, 0, "no artery"),
    ],
)
def test_missing_value_has_a_reason(disc_center, trunk_count, reason):
    disc = draw_curves([]) if disc_center is None else draw_circle(DISC_DIAMETER / 2, disc_center)
    result = measure_masks(
        artery=draw_curves(build_tree([10] * trunk_count, 0, 240)),
        optic_disc=disc,
        fov=draw_circle(440),
    )
    assert reason in result.reasons["crae"]
    assert {name for name, value in vars(result).items() if value is None} == {
        "microns_per_pixel",
        *result.reasons,
    }


@pytest.mark.parametrize("seed", range(10))
def test_noise_gives_finite_values_or_reasons(seed):
    rng = np.random.default_rng(seed)
    artery, vein, disc = rng.random((3, *rng.integers(1, 120, 2))) < 0.4 * rng.random()
    values = vars(measure_masks(artery=artery, vein=vein, optic_disc=disc)).values()
    assert all(math.isfinite(value) for value in values if isinstance(value, float))


def test_masks_of_different_sizes_raise():
    with pytest.raises(RetinaNetsError, match=r"differ in size.*\(9, 8\)"):
        measure_masks(artery=np.ones((9, 9), bool), vein=np.ones((9, 8), bool))


def test_closed_loop_has_no_tortuosity():
    result = measure_masks(vein=draw_circle(105) & ~draw_circle(95))
    assert result.reasons["vein_tortuosity"] == "all segments are closed loops"
