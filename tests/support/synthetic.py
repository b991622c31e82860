"""Synthetic photos and data sets."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

REPOSITORY_ROOT = Path(__file__).parents[2]
SAMPLE_PATH = REPOSITORY_ROOT / "examples" / "retina.jpg"
TINY_RECIPE = {
    "epochs": 3,
    "steps_per_epoch": 8,
    "batch_size": 4,
    "patch_size": 48,
    "preprocessing": {"smallest_diameter": 64, "largest_diameter": 256},
}


def make_fundus_sample(seed, size=128):
    """Return the photo, label and field of view of an orange disc with dark lines."""
    photo, indices, fov = make_artery_vein_sample(seed, size, vein_color=(0.7, 0.7, 0.7))
    return photo, indices > 0, fov


def make_artery_vein_sample(seed, size=128, vein_color=(0.45, 0.7, 1.2)):
    """Return a photo, a label with 1 for arteries and 2 for veins, and the field of view."""
    rng = np.random.default_rng(seed)
    fov = cv2.circle(np.zeros((size, size), np.uint8), (size // 2,) * 2, size * 15 // 32, 1, -1)
    indices = np.zeros_like(fov)
    for number, (start, stop) in enumerate(rng.integers(size, size=(7, 2, 2)).tolist()):
        cv2.line(indices, start, stop, 1 + number % 2, int(rng.integers(1, 3)))
    indices *= fov
    gains = np.array([(1, 1, 1), (0.7, 0.7, 0.7), vein_color])[indices]
    pixels = gains * (200, 110, 50) + rng.normal(0, 2, (size, size, 3))
    return (pixels * fov[..., None]).clip(0, 255).astype(np.uint8), indices, fov > 0


def save_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def write_dataset(root, count, first_seed=0, make_sample=make_fundus_sample):
    for seed in range(first_seed, first_seed + count):
        for name, pixels in zip(("images", "labels", "masks"), make_sample(seed), strict=True):
            save_image(root / name / f"{seed}.png", pixels)
    return root


def write_artery_vein_dataset(root, count, first_seed=0):
    """Write `labels/vessel`, `labels/artery` and `labels/vein`."""
    for seed in range(first_seed, first_seed + count):
        photo, indices, _ = make_artery_vein_sample(seed)
        save_image(root / "images" / f"{seed}.png", photo)
        for name, mask in {
            "vessel": indices > 0,
            "artery": indices == 1,
            "vein": indices == 2,
        }.items():
            save_image(root / "labels" / name / f"{seed}.png", mask)
    return root


def compute_dice(first, second):
    return 2 * np.count_nonzero(first & second) / (first.sum() + second.sum())


def make_noisy_prediction(seed, sharpness=2):
    """Return a noisy probability for `make_fundus_sample(seed)`, its label and its FOV."""
    _, label, fov = make_fundus_sample(seed)
    logits = sharpness * (2.0 * label - 1 + np.random.default_rng(seed).normal(size=label.shape))
    return np.float32(1 / (1 + np.exp(-logits))), label, fov


def make_angiogram_sample(seed, size=96):
    """Return a gray image without a rim that has saturated 9-pixel vessels, and its label."""
    rng, label = np.random.default_rng(seed), np.zeros((size, size), np.uint8)
    for start, stop in rng.integers(10, size - 10, (2, 2)).tolist():
        cv2.line(label, (0, start), (size - 1, stop), 255, 9)
    return np.maximum(
        rng.normal(70, 15, label.shape).clip(0, 255).astype(np.uint8), label
    ), label > 0
