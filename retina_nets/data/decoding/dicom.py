"""The DICOM decoder."""

__lazy_modules__ = [
    "imagecodecs",
    "pydicom",
    "pydicom.encaps",
    "pydicom.filereader",
    "pydicom.pixels.processing",
]

import io
import math

import imagecodecs
import numpy as np
import pydicom
from pydicom.encaps import get_frame
from pydicom.filereader import read_dataset, read_preamble
from pydicom.pixels.processing import apply_color_lut, convert_color_space

from retina_nets.data.arrays import ImageArray
from retina_nets.data.decoding.image import DecodedImage, Laterality
from retina_nets.data.decoding.jpeg import decode_jpeg_stream
from retina_nets.data.decoding.limits import (
    check_byte_count,
    check_inflated_size,
    check_pixel_count,
)
from retina_nets.data.decoding.standard import decode_jpeg2000
from retina_nets.errors import ImageError

_LATERALITIES: dict[str, Laterality] = {"L": "left", "R": "right"}
# The retina's arc is below 50 mm. A larger image has a placeholder spacing, such as 1 mm or 96 dpi.
_MAX_IMAGE_MILLIMETERS = 60


def decode_dicom(content: bytes) -> DecodedImage:
    """Decode the single frame of a DICOM file."""
    _check_deflated_size(content)
    dataset = pydicom.dcmread(io.BytesIO(content))
    if "PixelData" not in dataset:
        raise ImageError("the DICOM file has no pixel data")
    check_pixel_count(dataset.Columns, dataset.Rows)
    pixel_bytes = dataset.SamplesPerPixel * dataset.BitsAllocated // 8
    check_byte_count(dataset.Columns * dataset.Rows * pixel_bytes, "the decompressed data")
    if int(dataset.get("NumberOfFrames") or 1) > 1:
        raise ImageError(f"it has {dataset.NumberOfFrames} frames, and not one image")
    pixels = _decode_pixel_data(dataset)
    if pixels.shape[:2] != (dataset.Rows, dataset.Columns):
        raise ValueError(f"its frame has shape {pixels.shape}, which differs from its header")
    indices = None
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        pixels, indices = apply_color_lut(pixels, dataset), pixels
    if dataset.PixelRepresentation == 1 and pixels.min() < 0:
        pixels = pixels.astype(np.int32) + 2 ** (dataset.BitsStored - 1)
    if dataset.PhotometricInterpretation == "MONOCHROME1":
        pixels = (2**dataset.BitsStored - 1) - pixels.astype(np.uint16)
    return DecodedImage(
        pixels,
        palette_indices=indices,
        laterality=_get_laterality(dataset),
        microns_per_pixel=_get_microns_per_pixel(dataset),
    )


def _get_laterality(dataset: pydicom.Dataset) -> Laterality | None:
    """Return the image's laterality, or else the series'. Both eyes (`B`) give None."""
    code = dataset.get("ImageLaterality") or dataset.get("Laterality")
    return _LATERALITIES.get(str(code).strip().upper())


def _get_microns_per_pixel(dataset: pydicom.Dataset) -> float | None:
    """Return `PixelSpacing` if it is valid, equal on both axes, and possible for an eye."""
    try:
        row_spacing, column_spacing = map(float, dataset.PixelSpacing)
    except AttributeError, TypeError, ValueError:
        return None
    is_possible = 0 < row_spacing * min(dataset.Rows, dataset.Columns) <= _MAX_IMAGE_MILLIMETERS
    is_square = math.isclose(row_spacing, column_spacing, rel_tol=0.01)
    return 1000 * (row_spacing + column_spacing) / 2 if is_possible and is_square else None


def _check_deflated_size(content: bytes) -> None:
    """pydicom inflates a deflated data set without a limit."""
    stream = io.BytesIO(content)
    read_preamble(stream, force=False)
    file_meta = read_dataset(stream, False, True, stop_when=lambda tag, *_: tag >> 16 != 2)
    if file_meta.get("TransferSyntaxUID") == pydicom.uid.DeflatedExplicitVRLittleEndian:
        check_inflated_size(content[stream.tell() :])


def _decode_pixel_data(dataset: pydicom.Dataset) -> ImageArray:
    """Decode compressed frames directly, as their streams define the layout (PS3.5, 8.2)."""
    syntax, uids = dataset.file_meta.TransferSyntaxUID, pydicom.uid
    if not syntax.is_compressed or syntax == uids.RLELossless:
        return dataset.pixel_array
    frame = get_frame(dataset.PixelData, 0, number_of_frames=1)
    photometric = dataset.PhotometricInterpretation
    if syntax in (uids.JPEGBaseline8Bit, uids.JPEGExtended12Bit):
        return decode_jpeg_stream(frame, is_rgb=photometric == "RGB")
    if syntax in (uids.JPEGLossless, uids.JPEGLosslessSV1):
        pixels = decode_jpeg_stream(frame, is_rgb=True)
    elif syntax in uids.JPEG2000TransferSyntaxes:
        pixels = decode_jpeg2000(frame).pixels
    elif syntax in uids.JPEGLSTransferSyntaxes:
        # With `out`, a stream that declares another size fails before it allocates memory.
        shape = dataset.Rows, dataset.Columns, dataset.SamplesPerPixel
        output = np.empty(shape, f"uint{dataset.BitsAllocated}").squeeze()
        pixels = imagecodecs.jpegls_decode(frame, out=output)
    else:
        raise ImageError(f"the DICOM transfer syntax {syntax.name!r} is not supported")
    is_ybr = photometric.startswith("YBR_FULL")
    return convert_color_space(pixels, "YBR_FULL", "RGB") if is_ybr else pixels
