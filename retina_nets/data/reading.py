"""Images from files, bytes, PIL images, arrays and tensors."""

__lazy_modules__ = ["PIL"]

import hashlib
import io
import os

import numpy as np
import torch
from PIL import Image

from retina_nets.data.arrays import ImageArray, ImageLike, Mask
from retina_nets.data.decoding import DecodedImage, check_pixel_count, decode_file
from retina_nets.data.decoding.content import get_source_name as get_source_name
from retina_nets.data.decoding.content import name_errors
from retina_nets.data.decoding.formats import translate_decoder_errors
from retina_nets.data.decoding.standard import convert_pil_image
from retina_nets.errors import ImageError


def load_image(source: ImageLike | DecodedImage) -> DecodedImage:
    """Decode a file or a PIL image, or validate an array or a tensor.

    Arrays and tensors are (H, W), (H, W, C) or (C, H, W), with C = 1, 3, or 4 with alpha last.
    """
    if isinstance(source, DecodedImage):
        return source
    if isinstance(source, str | os.PathLike | bytes | bytearray | memoryview | io.Reader):
        image = decode_file(source)
    elif isinstance(source, Image.Image):
        with name_errors(source), translate_decoder_errors(source.format or "image"):
            image = convert_pil_image(source)
    else:
        image = DecodedImage(_to_hwc_array(source))
    shape, dtype = image.pixels.shape, image.pixels.dtype
    has_valid_shape = len(shape) <= 3 and all(shape) and np.atleast_3d(image.pixels).shape[2] <= 4
    if dtype.kind not in "buif" or not has_valid_shape:
        raise ImageError(f"{get_source_name(source)}: unsupported {dtype} pixels of shape {shape}")
    return image


def read_photo(source: ImageLike | DecodedImage, name: str | None = None) -> ImageArray:
    """Return upright (H, W, 3) RGB in uint8, uint16 or float32. Transparent pixels are black."""
    return read_photo_and_opacity(source, name)[0]


def read_photo_and_opacity(
    source: ImageLike | DecodedImage, name: str | None = None
) -> tuple[ImageArray, Mask | None]:
    """Return `read_photo(source)`, and the mask of opaque pixels if some are transparent."""
    name = name or get_source_name(source)
    pixels, alpha = load_image(source).split_alpha()
    if pixels.dtype not in (np.uint8, np.uint16):
        pixels = pixels.astype(np.float32, copy=False)
        # Resampling overshoots slightly below zero. Mean subtraction goes far below it.
        if not np.isfinite(pixels).all() or pixels.min() < -0.2 * pixels.max():
            raise ImageError(
                f"{name}: it has negative or non-finite values. Pass the original photo, not a "
                "normalized one"
            )
        pixels = pixels.clip(min=0)
    opaque = None
    if alpha is not None and not (is_opaque := alpha > alpha.max() / 2).all():
        if not is_opaque.any():
            raise ImageError(f"{name}: it is fully transparent: its alpha channel is zero")
        pixels, opaque = pixels * is_opaque[..., None], is_opaque
    return np.ascontiguousarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3))), opaque


def hash_pixels(image: ImageArray) -> str:
    """Return a 64-bit hash that identifies an image without revealing its name or content."""
    return hashlib.sha256(np.ascontiguousarray(image).data).hexdigest()[:16]


def _to_hwc_array(source: object) -> ImageArray:
    if isinstance(source, torch.Tensor):
        try:
            source = (source.float() if source.is_floating_point() else source).numpy(force=True)
        except (TypeError, NotImplementedError) as error:  # Sparse, quantized or on `meta`
            raise ImageError(f"the tensor is not a dense image: {error}") from error
    if not isinstance(source, np.ndarray):
        raise ImageError(
            "an image is a path, bytes, a binary file, a PIL image, an array or a tensor: "
            f"{source!r:.60}"
        )
    pixels = np.asarray(source)  # Subclasses such as `np.matrix` index differently.
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    if pixels.ndim == 3 and pixels.shape[2] not in (1, 3, 4):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or not pixels.size:
        raise ImageError(
            f"an image has shape (H, W), (H, W, C) or (C, H, W) with C = 1, 3 or 4: {source.shape}"
        )
    check_pixel_count(pixels.shape[1], pixels.shape[0])
    return pixels
