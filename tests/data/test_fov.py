"""The field of view, on photos with a known field of view."""

import cv2
import numpy as np
import pytest

from retina_nets.data.fov import find_fov
from retina_nets.errors import BlankImageError, ImageError


def draw_scene_circle():
    return cv2.circle(np.zeros((540, 560), np.uint8), (280, 270), 250, 1, -1) > 0


@pytest.fixture(scope="module")
def scene(photo):
    """The sample's retina inside an exact circle, 500 pixels across."""
    return np.asarray(photo) * draw_scene_circle()[..., None], draw_scene_circle()


def with_background(color):
    return lambda rgb, fov: (np.where(fov[..., None], rgb, np.uint8(color)), fov)


def with_margins(width, value):
    return lambda rgb, fov: (
        np.pad(rgb, [(width // 2,) * 2, (width, 9), (0, 0)], constant_values=value),
        np.pad(fov, [(width // 2,) * 2, (width, 9)]),
    )


def add_text(rgb, fov):
    for corner in ((2, 18), (400, 530)):
        rgb = cv2.putText(
            rgb.copy(), "NAME 1234", corner, cv2.FONT_HERSHEY_SIMPLEX, 0.8, (255,) * 3, 2
        )
    return rgb, fov


def cut_top_and_bottom(rgb, fov):
    band = (np.abs(np.arange(540) - 270) < 205)[:, None]
    return rgb * band[..., None], fov & band


def add_glow(rgb, fov):
    rgb, fov = cut_top_and_bottom(rgb, fov)
    band = (np.abs(np.arange(540) - 270) < 214)[:, None, None]
    return np.maximum(rgb, np.uint8(16) * (draw_scene_circle()[..., None] & band)), fov


def add_flare(rgb, fov):
    flare = 150 * np.exp(-((np.hypot(*np.ogrid[-80:460, -490:70]) / 100) ** 2))
    return (rgb + flare[..., None]).clip(0, 255).astype(np.uint8), fov


CASES = {
    "plain": lambda rgb, fov: (rgb, fov),
    "dark": lambda rgb, fov: (rgb // 12, fov),
    "overexposed": lambda rgb, fov: (cv2.convertScaleAbs(rgb, alpha=3, beta=25), fov),
    "one side in shadow": lambda rgb, fov: (
        np.uint8(rgb * (np.hypot(*np.ogrid[-270:270, :560]) / 300 - 0.4).clip(0, 1)[..., None]),
        fov,
    ),
    "noisy": lambda rgb, fov: (
        cv2.add(rgb, np.random.default_rng(0).integers(25, size=rgb.shape, dtype=np.uint8)),
        fov,
    ),
    "cut by the frame": lambda rgb, fov: (rgb[70:-70], fov[70:-70]),
    "only corners show": lambda rgb, fov: (rgb[70:-70, 75:-75], fov[70:-70, 75:-75]),
    "cut by bands": cut_top_and_bottom,
    "glow beyond the cuts": add_glow,
    "white": with_background(255),
    "gray": with_background(128),
    "wide margins": with_margins(1500, 0),
    "blue": with_background((30, 60, 160)),
    "flare": add_flare,
    "white margins": with_margins(200, 255),
    "text": add_text,
    "green channel": lambda rgb, fov: (rgb[..., [1, 1, 1]], fov),
}


@pytest.mark.parametrize("case", CASES)
def test_circle_is_detected(case, scene):
    rgb, expected = CASES[case](*scene)
    mask, diameter = find_fov(rgb)
    assert (mask & expected).sum() / (mask | expected).sum() > 0.98
    assert diameter == pytest.approx(500, rel=0.02)


def test_orientation_tab_is_inside_the_field_of_view(scene):
    rgb, circle = scene
    tab = (np.hypot(*np.ogrid[-93:447, -457:103]) < 18) & ~circle  # Centered on the rim
    mask = find_fov(np.where(tab[..., None], np.uint8([150, 70, 40]), rgb)).mask
    assert mask[tab].mean() > 0.8
    assert find_fov(rgb).mask[tab].mean() < 0.2


@pytest.mark.parametrize("seed", range(40))
def test_a_crop_is_all_field_of_view(seed, scene):
    rng = np.random.default_rng(seed)
    top, left = rng.integers(100, 240, 2)
    crop = scene[0][top : top + rng.integers(40, 200), left : left + rng.integers(40, 200)]
    mask, diameter = find_fov(crop[..., [1, 1, 1]] if seed % 2 else crop)
    assert mask.all()
    assert diameter is None


@pytest.mark.parametrize("seed", range(120))
def test_random_geometry_and_background(seed, scene):
    rng = np.random.default_rng(seed)
    rgb, fov = cut_top_and_bottom(*scene) if rng.random() < 0.3 else scene
    color = rng.integers(256, size=3, dtype=np.uint8) * (rng.random() < 0.5)
    layers = np.dstack([np.where(fov[..., None], rgb, color), fov * np.uint8(255)])
    border = [*color.tolist(), 0]
    rotation = cv2.getRotationMatrix2D((280, 270), rng.choice([0, rng.uniform(0, 360)]), 1)
    layers = cv2.warpAffine(layers, rotation, (560, 540), borderValue=border)
    if rng.random() < 0.5:
        height, width = rng.integers(220, 540, 2)
        top, left = rng.choice([0, 540 - height]), rng.choice([0, 560 - width])
        layers = layers[top : top + height, left : left + width]
    if rng.random() < 0.5:
        layers = cv2.resize(layers, None, fx=rng.uniform(0.6, 1.2), fy=rng.uniform(0.6, 1.2))
    if rng.random() < 0.4:
        margins = rng.integers(200, size=4).tolist()
        layers = cv2.copyMakeBorder(layers, *margins, cv2.BORDER_CONSTANT, value=border)
    mask, expected = find_fov(np.ascontiguousarray(layers[..., :3])).mask, layers[..., 3] > 127
    assert (mask & expected).sum() / (mask | expected).sum() > 0.95


@pytest.mark.parametrize("overlap", [0, 60, 100])
@pytest.mark.parametrize("scale", [1, 0.3])
@pytest.mark.parametrize("axis", [0, 1])
def test_two_fields_of_view_raise(overlap, scale, axis, scene):
    padding = [(0, 0)] * 3
    padding[axis] = (0, scene[0].shape[axis] - overlap)
    first = np.pad(scene[0], padding)
    pair = cv2.resize(np.maximum(first, np.flip(first, axis)), None, fx=scale, fy=scale)
    with pytest.raises(ImageError, match="more than one field of view"):
        find_fov(pair)


def test_compressed_sensor_noise_is_blank():
    noise = np.random.default_rng(0).normal(4, 2, (540, 560, 3)).clip(0).astype(np.uint8)
    with pytest.raises(BlankImageError, match="blank"):
        find_fov(cv2.imdecode(cv2.imencode(".jpg", noise)[1], cv2.IMREAD_COLOR))


@pytest.mark.parametrize("level", [0, 128])
def test_noise_and_text_are_blank(level):
    noise = np.random.default_rng(0).integers(level, level + 6, (540, 560, 3), np.uint8)
    for frame in (noise, add_text(noise, None)[0]):
        with pytest.raises(BlankImageError, match="blank"):
            find_fov(frame)
