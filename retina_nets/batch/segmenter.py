"""Segmentation of concurrent photos, with a bound on their memory."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from retina_nets.data.arrays import ImageLike
from retina_nets.data.binary_labels import read_mask
from retina_nets.data.decoding import DecodedImage
from retina_nets.inference.options import Options
from retina_nets.inference.predict import Prediction, segment_image
from retina_nets.inference.predictor import Predictor

_MAX_PIXELS_IN_PROGRESS = 100_000_000
# The activations of a network cost about as much memory as this many pixels of a photo.
_NETWORK_COST_PIXELS = 4_000_000


class Segmenter:
    """A predictor with its settings, which several threads share."""

    def __init__(self, predictor: Predictor, options: Options, fov: ImageLike | None) -> None:
        self.predictor, self.options = predictor, options
        self.fov = None if fov is None else read_mask(fov)
        self._condition, self._reserved_pixels = threading.Condition(), 0

    @contextmanager
    def segment_image(self, image: DecodedImage, name: str) -> Iterator[Prediction]:
        """Wait until the image fits the memory budget, and reserve its share within the block.

        An image that exceeds the budget runs alone.
        """
        height, width = image.pixels.shape[:2]
        cost = min(height * width + _NETWORK_COST_PIXELS, _MAX_PIXELS_IN_PROGRESS)
        with self._condition:
            self._condition.wait_for(
                lambda: self._reserved_pixels + cost <= _MAX_PIXELS_IN_PROGRESS
            )
            self._reserved_pixels += cost
        try:
            yield segment_image(self.predictor, image, self.options, self.fov, name)
        finally:
            with self._condition:
                self._reserved_pixels -= cost
                self._condition.notify_all()
