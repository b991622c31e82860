"""The TIFF decoder."""

__lazy_modules__ = ["tifffile"]

import io
import math

import numpy as np
import tifffile

from retina_nets.data.arrays import ImageArray
from retina_nets.data.decoding.image import EXIF_ORIENTATION_TAG, DecodedImage, convert_cmyk_to_rgb
from retina_nets.data.decoding.jpeg import decode_jpeg_stream
from retina_nets.data.decoding.limits import check_byte_count, check_pixel_count
from retina_nets.errors import ImageError


def decode_tiff(content: bytes) -> DecodedImage:
    """Decode the only full-resolution page of a TIFF file."""
    with tifffile.TiffFile(io.BytesIO(content)) as file:
        page = _select_page(file)
        _validate_page(page, content)
        # (planes, depth, H, W, samples), where either planes or samples is 1
        samples = page.asarray(squeeze=False, maxworkers=1)[:, 0].transpose(1, 2, 0, 3)
        samples = samples.reshape(*samples.shape[:2], -1)
        color_count = samples.shape[2] - len(page.extrasamples)
        pixels = _convert_color(page, samples[..., :color_count])
        alpha_types = tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA
        if page.extrasamples and page.extrasamples[0] in alpha_types:
            pixels = np.dstack([pixels, samples[..., color_count]])
        indices = samples[..., 0] if page.photometric == tifffile.PHOTOMETRIC.PALETTE else None
        return DecodedImage(pixels, int(page.tags.valueof(EXIF_ORIENTATION_TAG, 1)), indices)


def _select_page(file: tifffile.TiffFile) -> tifffile.TiffPage:
    """Return the largest page. Smaller ones are thumbnails or pyramid levels."""
    pages = [page.aspage() for page in file.pages]
    pages += [child.aspage() for page in pages for child in page.pages or ()]
    pages = [page for page in pages if not page.is_mask]
    largest = max(pages, key=lambda page: page.imagewidth * page.imagelength)
    page_count = sum(page.shaped[2:4] == largest.shaped[2:4] for page in pages) * largest.imagedepth
    if page_count > 1:
        raise ImageError(f"it has {page_count} pages, and not one image")
    return largest


def _validate_page(page: tifffile.TiffPage, content: bytes) -> None:
    check_pixel_count(page.imagewidth, page.imagelength)
    check_pixel_count(page.tilewidth, page.tilelength * page.tiledepth)
    check_byte_count(page.nbytes, "the decompressed data")
    check_byte_count(math.prod(page.chunks) * page.bitspersample // 8, "a decompressed tile")
    segments = list(zip(page.dataoffsets, page.databytecounts, strict=True))
    # tifffile fills missing segments with zeros.
    if len(segments) < math.prod(page.chunked) or not all(
        0 < offset < offset + size <= len(content) for offset, size in segments
    ):
        raise ValueError("strips or tiles are missing")
    for offset, size in segments if page.compression == tifffile.COMPRESSION.JPEG else ():
        stream = content[offset : offset + size]
        # Its JPEG decoder ignores corrupt scan data, and the size that a stream declares.
        decode_jpeg_stream(page.jpegtables[:-2] + stream[2:] if page.jpegtables else stream)


def _convert_color(page: tifffile.TiffPage, samples: ImageArray) -> ImageArray:
    photometric, channel_count = tifffile.PHOTOMETRIC(page.photometric).name, samples.shape[2]
    is_jpeg = page.compression == tifffile.COMPRESSION.JPEG  # Its decoder returns RGB.
    match photometric, channel_count:
        case ("RGB", 3 | 4) | ("MINISBLACK", 1):
            return samples
        case "YCBCR", 3 if is_jpeg:
            return samples
        case "MINISWHITE", 1 if samples.dtype.kind in "bu":
            return np.asarray((2**page.bitspersample - 1) - samples, samples.dtype)
        case "PALETTE", 1 if page.colormap is not None:
            colors = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
            return np.asarray(colors.astype(np.uint8)[samples[..., 0].astype(np.intp)])
        case "SEPARATED", 4 if samples.dtype.kind == "u":
            return convert_cmyk_to_rgb(~samples)
    raise ImageError(
        f"TIFF with photometric interpretation {photometric} and {channel_count} {samples.dtype} "
        "channel(s) is not supported"
    )
