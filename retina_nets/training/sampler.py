"""Random patches that depend only on a seed and an index, so that any worker can produce any.

Augmenting and normalizing a photo costs as much as dozens of patches, so patches are cut from a
sliding pool of prepared photos. Batches alternate between `STREAM_COUNT` independent pools. If the
worker count divides that, each photo is prepared by one worker only.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from retina_nets.data.arrays import ImageArray, Mask
from retina_nets.data.geometry import FovCrop, resize_image
from retina_nets.data.preprocessing import Preprocessing, normalize
from retina_nets.training.augmentation import augment_image
from retina_nets.training.examples import Example
from retina_nets.training.recipe import Augmentation
from retina_nets.training.targets import BACKGROUND_WEIGHT, widen_thin_vessels
from retina_nets.training.views import compute_correspondence, degrade_photo, sample_view_matrix

STREAM_COUNT = 8
_MIN_POOL_SIZE = 8
_PATCH_PIXELS_PER_PHOTO = 440_000
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class _PreparedPhoto(NamedTuple):
    image: ImageArray
    degraded: ImageArray  # The image of the second views
    targets: ImageArray
    fov_mask: Mask
    focus_points: ImageArray  # (count, 2) of (y, x), on the smallest class


class PatchSampler:
    """Cuts augmented patches from examples.

    Args:
        examples: The photos and their targets.
        preprocessing: The normalization.
        in_channels: 1 or 3.
        patch_size: The side of a patch.
        batch_size: The number of consecutive indices that use one pool.
        augmentation: The random variation.
        seed: One or more integers.
        has_second_views: Prepare each photo for `sample_second_view` too.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        preprocessing: Preprocessing,
        in_channels: int,
        patch_size: int,
        batch_size: int,
        augmentation: Augmentation,
        seed: Sequence[int],
        has_second_views: bool = False,
    ) -> None:
        self.examples, self.preprocessing, self.in_channels = examples, preprocessing, in_channels
        self.patch_size, self.batch_size, self.augmentation = patch_size, batch_size, augmentation
        self.seed, self.has_second_views = tuple(seed), has_second_views
        self._order = np.random.default_rng(self.seed).permutation(len(examples))
        weights = np.cumsum([examples[index].sampling_weight for index in self._order])
        self._cumulative_weights = weights / weights[-1]
        self._pool_size = max(_MIN_POOL_SIZE, batch_size)
        self._patches_per_photo = max(1, _PATCH_PIXELS_PER_PHOTO // patch_size**2)
        self._pools: list[dict[int, _PreparedPhoto]] = [{} for _ in range(STREAM_COUNT)]

    def sample_patch(self, index: int, upright: bool = False) -> tuple[ImageArray, ImageArray]:
        """Return the (S, S, C) image and the (classes, S, S, 2) uint8 targets of patch `index`."""
        photo, matrix, color_matrix, _ = self._sample_location(index, upright)
        return self._cut_patch(photo.image, photo.targets, matrix, color_matrix)

    def sample_second_view(
        self, index: int, upright: bool = False
    ) -> tuple[ImageArray, ImageArray, ImageArray]:
        """Return another view of patch `index`, its targets, and its `compute_correspondence`."""
        photo, matrix, color_matrix, rng = self._sample_location(index, upright)
        view_matrix = sample_view_matrix(self.patch_size, rng)
        return (
            *self._cut_patch(photo.degraded, photo.targets, matrix @ view_matrix, color_matrix),
            compute_correspondence(view_matrix, self.patch_size),
        )

    def _sample_location(
        self, index: int, upright: bool
    ) -> tuple[_PreparedPhoto, ImageArray, ImageArray, Generator]:
        rng = np.random.default_rng((*self.seed, 1, index))
        photo = self._get_photo(index, int(rng.integers(self._pool_size)))
        matrix = self._sample_affine_matrix(photo, upright, rng)
        return photo, matrix, self._sample_color_matrix(rng), rng

    def _cut_patch(
        self, image: ImageArray, targets: ImageArray, matrix: ImageArray, color_matrix: ImageArray
    ) -> tuple[ImageArray, ImageArray]:
        size = (self.patch_size,) * 2
        image = cv2.warpAffine(image, matrix, size, flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP)
        patch_targets = [
            cv2.warpAffine(
                planes,
                matrix,
                size,
                flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
                borderValue=(0, BACKGROUND_WEIGHT if planes[0, 0, 1] else 0),
            )
            for planes in targets
        ]
        image = cv2.transform(image, color_matrix)
        return image.reshape(*size, self.in_channels), np.stack(patch_targets)

    def _get_photo(self, index: int, offset: int) -> _PreparedPhoto:
        batch_index, index_in_batch = divmod(index, self.batch_size)
        batch_in_stream, stream = divmod(batch_index, STREAM_COUNT)
        oldest = (batch_in_stream * self.batch_size + index_in_batch) // self._patches_per_photo
        pool = self._pools[stream]
        for slot in [slot for slot in pool if not oldest <= slot < oldest + self._pool_size]:
            del pool[slot]
        if (slot := oldest + offset) not in pool:
            pool[slot] = self._prepare_photo(stream, slot)
        return pool[slot]

    def _prepare_photo(self, stream: int, slot: int) -> _PreparedPhoto:
        # A low-discrepancy sequence gives every example its frequency even in a short run.
        quantile = (slot * _GOLDEN_RATIO + stream / STREAM_COUNT) % 1
        example = self.examples[self._order[self._cumulative_weights.searchsorted(quantile)]]
        rng = np.random.default_rng((*self.seed, 2, stream, slot))
        crop, targets = example.crop, example.targets
        scale = self.preprocessing.smallest_diameter / crop.diameter
        if rng.random() < self.augmentation.resolution and scale < 0.95:
            crop, targets = _reduce_resolution(crop, targets, scale)
        crop = augment_image(crop, targets[0, ..., 0], self.augmentation, rng)
        focus_points = np.empty((0, 2), np.intp)
        if self.augmentation.focus:
            points = (4 * np.argwhere(planes[::4, ::4].min(2) > 127) for planes in targets)
            focus_points = min(filter(len, points), key=len, default=focus_points)
        image = degraded = normalize(crop, self.preprocessing, self.in_channels)
        if self.has_second_views:
            degraded = normalize(degrade_photo(crop, rng), self.preprocessing, self.in_channels)
        return _PreparedPhoto(image, degraded, targets, crop.fov_mask, focus_points)

    def _sample_affine_matrix(
        self, photo: _PreparedPhoto, upright: bool, rng: Generator
    ) -> ImageArray:
        """Return the map from a patch into the photo, centered on a pixel of the field of view."""
        candidates = rng.integers(photo.fov_mask.shape, size=(16, 2))
        y, x = candidates[photo.fov_mask[*candidates.T].argmax()]
        if len(photo.focus_points) and rng.random() < self.augmentation.focus:
            jitter = rng.integers(-self.patch_size // 4, self.patch_size // 4, size=2)
            y, x = rng.choice(photo.focus_points) + jitter
        linear = np.eye(2)
        if not upright:
            angle, scale = int(rng.integers(4)) * np.pi / 2, 1.0
            if rng.random() < self.augmentation.warp:
                angle, scale = (
                    rng.uniform(0, 2 * np.pi),
                    self.augmentation.scale ** rng.uniform(-1, 1),
                )
            cos, sin = scale * np.cos(angle), scale * np.sin(angle)
            linear = np.array([[cos, -sin], [sin, cos]]) * [rng.choice([-1, 1]), 1]
        return np.column_stack([linear, [x, y] - linear @ np.full(2, self.patch_size // 2)])

    def _sample_color_matrix(self, rng: Generator) -> ImageArray:
        deviation, channels = self.augmentation.colour, self.in_channels
        matrix = np.eye(channels) + rng.normal(0, deviation, (channels, channels))
        matrix *= self.augmentation.gain ** rng.uniform(-1, 1)
        if channels == 3:  # Cameras differ most in the contrast of their red and blue channels.
            matrix[::2] *= np.exp(rng.normal(0, 3 * deviation, (2, 1)))
        return matrix


def _reduce_resolution(
    crop: FovCrop, targets: ImageArray, scale: float
) -> tuple[FovCrop, ImageArray]:
    shape = tuple(max(1, round(length * scale)) for length in crop.fov_mask.shape)
    fov_mask = resize_image(crop.fov_mask * np.uint8(255), shape) > 127
    reduced = FovCrop.from_working_size(
        resize_image(crop.pixels, shape), fov_mask, crop.diameter * scale
    )
    targets = np.stack([resize_image(planes, shape) for planes in targets])
    # A thin vessel now covers less than half of a pixel, and would be learned as background.
    targets[0, ..., 0] = widen_thin_vessels(targets[0, ..., 0])
    return reduced, targets
