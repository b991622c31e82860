"""Decoders of the formats whose header Pillow parses."""

__lazy_modules__ = ["PIL", "cv2", "imagecodecs", "simplejpeg"]

import io
import warnings

import cv2
import imagecodecs
import numpy as np
import simplejpeg
from PIL import Image, UnidentifiedImageError

from retina_nets.data.arrays import ImageArray
from retina_nets.data.decoding.image import EXIF_ORIENTATION_TAG, DecodedImage, convert_cmyk_to_rgb
from retina_nets.data.decoding.limits import MAX_PIXEL_COUNT, check_pixel_count
from retina_nets.errors import ImageError

_FORMATS = "AVIF", "BMP", "GIF", "JPEG", "JPEG2000", "PNG", "PPM", "WEBP"


def decode_with_pillow(content: bytes) -> DecodedImage:
    """Decode a format with at most 8 bits per channel."""
    return convert_pil_image(_open_header(content))


def decode_jpeg(content: bytes) -> DecodedImage:
    """Decode with libjpeg-turbo's warnings as errors. Pillow ignores corrupt scan data."""
    header = _open_header(content)
    return DecodedImage(decode_jpeg_stream(content), _get_orientation(header))


def decode_jpeg_stream(content: bytes) -> ImageArray:
    """Decode an 8-bit JPEG stream to RGB."""
    height, width, color_space, _ = simplejpeg.decode_jpeg_header(content)
    check_pixel_count(width, height)
    if color_space in ("CMYK", "YCCK"):
        return convert_cmyk_to_rgb(simplejpeg.decode_jpeg(content, "CMYK", strict=True))
    return np.asarray(simplejpeg.decode_jpeg(content, "RGB", strict=True))


def decode_png(content: bytes) -> DecodedImage:
    """Decode with libpng. Pillow reduces 16-bit color to 8 bits."""
    header = _open_header(content)
    if header.mode == "P":
        return convert_pil_image(header)
    # `header.getexif()` would decode all pixels, to look for a chunk that follows them.
    has_exif = b"eXIf" in content or b"exif\0" in content or b"tiff:Orientation" in content
    return DecodedImage(
        imagecodecs.png_decode(content), _get_orientation(header) if has_exif else 1
    )


def decode_jpeg2000(content: bytes) -> DecodedImage:
    """Decode with OpenJPEG, at the stored bit depth."""
    _open_header(content)
    return DecodedImage(imagecodecs.jpeg2k_decode(content))


def decode_netpbm(content: bytes) -> DecodedImage:
    """Decode with OpenCV. Pillow reduces 16-bit color to 8 bits."""
    _open_header(content)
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
    return DecodedImage(np.asarray(converted), _get_orientation(image), indices)


def _open_header(content: bytes) -> Image.Image:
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
    # The further frames of an MPO file, which many cameras write, are previews.
    if header.format != "MPO" and getattr(header, "is_animated", False):
        raise ImageError("it has several frames, and not one image")
    return header


def _get_orientation(image: Image.Image) -> int:
    orientation = image.getexif().get(EXIF_ORIENTATION_TAG)
    return orientation if isinstance(orientation, int) else 1
