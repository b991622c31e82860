"""Decoders of the formats whose header Pillow parses."""

__lazy_modules__ = ["PIL", "cv2", "imagecodecs"]

import io
import warnings

import cv2
import imagecodecs
import numpy as np
from PIL import Image, UnidentifiedImageError

from retina_nets.data.decoding.image import EXIF_ORIENTATION_TAG, DecodedImage
from retina_nets.data.decoding.limits import MAX_PIXEL_COUNT, check_pixel_count
from retina_nets.errors import ImageError

_FORMATS = "AVIF", "BMP", "GIF", "JPEG", "JPEG2000", "PNG", "PPM", "WEBP"


def decode_with_pillow(content: bytes) -> DecodedImage:
    """Decode a format with at most 8 bits per channel."""
    return convert_pil_image(open_header(content))


def decode_png(content: bytes) -> DecodedImage:
    """Decode with libpng. Pillow reduces 16-bit color to 8 bits."""
    header = open_header(content)
    if header.mode == "P":
        header.verify()  # Pillow's decoder ignores the checksums. This call closes the header.
        return decode_with_pillow(content)
    # `header.getexif()` would decode all pixels, to look for a chunk that follows them.
    has_exif = b"eXIf" in content or b"exif\0" in content or b"tiff:Orientation" in content
    return DecodedImage(imagecodecs.png_decode(content), get_orientation(header) if has_exif else 1)


def decode_jpeg2000(content: bytes) -> DecodedImage:
    """Decode with OpenJPEG, at the stored bit depth."""
    open_header(content)
    return DecodedImage(imagecodecs.jpeg2k_decode(content))


def decode_netpbm(content: bytes) -> DecodedImage:
    """Decode with OpenCV. Pillow reduces 16-bit color to 8 bits."""
    open_header(content)
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("not enough pixel data")
    return DecodedImage(pixels[..., ::-1] if pixels.ndim == 3 else pixels)


def convert_pil_image(image: Image.Image) -> DecodedImage:
    """Load the pixels of a PIL image."""
    check_pixel_count(*image.size)
    indices = np.asarray(image) if image.mode == "P" else None
    converted = image
    if image.mode[0] not in "IF":
        converted = image.convert("RGBA" if image.has_transparency_data else "RGB")
    return DecodedImage(np.asarray(converted), get_orientation(image), indices)


def open_header(content: bytes) -> Image.Image:
    """Parse the header of a single image within the size limit, without decoding its pixels."""
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            header = Image.open(io.BytesIO(content), formats=_FORMATS)
    except Image.DecompressionBombError as error:
        raise ImageError(
            f"it exceeds the limit of {MAX_PIXEL_COUNT // 10**6} megapixels"
        ) from error
    except UnidentifiedImageError as error:
        raise ValueError("invalid or unsupported header") from error
    check_pixel_count(*header.size)
    if getattr(header, "is_animated", False):
        raise ImageError("it has several frames, and not one image")
    return header


def get_orientation(image: Image.Image) -> int:
    """Return the EXIF or XMP orientation, or 1 if there is none."""
    orientation = image.getexif().get(EXIF_ORIENTATION_TAG)
    return orientation if isinstance(orientation, int) else 1
