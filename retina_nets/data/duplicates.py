"""Detection of copies of a photo that were resized, recompressed, flipped or rotated by 90°."""

__lazy_modules__ = ["cv2"]

from collections.abc import Sequence

import cv2
import numpy as np

from retina_nets.data.arrays import ImageArray
from retina_nets.data.geometry import FovCrop
from retina_nets.data.normalization import normalize_log_contrast

_SIGNATURE_SIZE = 48
_MIN_CORRELATION = 0.85


def compute_signature(crop: FovCrop) -> ImageArray:
    """Return a small unit-norm image of the photo's local contrast."""
    contrast = normalize_log_contrast(crop)[..., 1].clip(-2, 2)
    small = cv2.resize(contrast, (_SIGNATURE_SIZE,) * 2, interpolation=cv2.INTER_AREA)
    detail = small - cv2.GaussianBlur(small, (0, 0), 1)
    # The shading along the rim is common to all photos of one camera.
    mask = cv2.resize(crop.fov_mask.view(np.uint8), detail.shape, interpolation=cv2.INTER_NEAREST)
    detail *= cv2.erode(mask, np.ones((5, 5), np.uint8), borderValue=[0])
    return np.asarray(detail / (np.linalg.norm(detail) or 1))


def find_duplicate_pairs(signatures: Sequence[ImageArray]) -> list[tuple[int, int]]:
    """Return the index pairs (i, j), with i < j, of signatures that show the same photo."""
    images = np.array(signatures)
    vectors, pairs = images.reshape(len(images), -1), set()
    for variant in (np.rot90(x, turns, (1, 2)) for x in (images, images.mT) for turns in range(4)):
        variant_vectors = variant.reshape(vectors.shape)
        for start in range(0, len(vectors), 1024):
            rows, columns = np.nonzero(
                vectors[start : start + 1024] @ variant_vectors.T > _MIN_CORRELATION
            )
            pairs |= {
                (i, j)
                for i, j in zip((rows + start).tolist(), columns.tolist(), strict=True)
                if i < j
            }
    return sorted(pairs)
