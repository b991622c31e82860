"""The result of a decoder."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from retina_nets.data.arrays import ImageArray

type Laterality = Literal["left", "right"]

EXIF_ORIENTATION_TAG = 0x0112
# For each EXIF orientation: whether to transpose, and then the axes to flip.
_ORIENTATION_STEPS = {
    2: (False, (1,)),
    3: (False, (0, 1)),
    4: (False, (0,)),
    5: (True, ()),
    6: (True, (1,)),
    7: (True, (0, 1)),
    8: (True, (0,)),
}


@dataclass(frozen=True)
class DecodedImage:
    """Pixels in their stored orientation and bit depth.

    Attributes:
        pixels: (H, W), or (H, W, C) with gray, gray and alpha, RGB or RGBA channels.
        orientation: The EXIF orientation. 1 is upright.
        palette_indices: The (H, W) indices, for an image with a palette.
        laterality: The eye that a DICOM file declares.
        microns_per_pixel: The scale at the retina that a DICOM file declares.
    """

    pixels: ImageArray
    orientation: int = 1
    palette_indices: ImageArray | None = None
    laterality: Laterality | None = None
    microns_per_pixel: float | None = None

    @property
    def is_rotated(self) -> bool:
        """Whether the stored pixels are rotated or mirrored relative to the upright image."""
        return self.orientation in _ORIENTATION_STEPS

    def apply_orientation(self, array: ImageArray) -> ImageArray:
        """Return an upright view of an array that has the stored orientation."""
        transpose, flip_axes = _ORIENTATION_STEPS.get(self.orientation, (False, ()))
        return np.flip(array.swapaxes(0, 1) if transpose else array, flip_axes)

    def split_alpha(self) -> tuple[ImageArray, ImageArray | None]:
        """Return the upright (H, W, 1) or (H, W, 3) color, and the (H, W) alpha if there is one."""
        pixels = np.atleast_3d(self.apply_orientation(self.pixels))
        if pixels.shape[2] in (2, 4):
            return pixels[..., :-1], pixels[..., -1]
        return pixels, None


def convert_cmyk_to_rgb(inverted_cmyk: ImageArray) -> ImageArray:
    """Convert integer CMYK in which the maximum value means no ink."""
    key = inverted_cmyk[..., 3:4] / np.float32(np.iinfo(inverted_cmyk.dtype).max)
    return np.asarray(np.rint(inverted_cmyk[..., :3] * key), inverted_cmyk.dtype)
