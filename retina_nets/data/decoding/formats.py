"""The table of image formats, and the selection of a decoder."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from retina_nets.data.arrays import ImageFile
from retina_nets.data.decoding.content import get_source_name, name_errors, read_content
from retina_nets.data.decoding.dicom import decode_dicom
from retina_nets.data.decoding.image import DecodedImage
from retina_nets.data.decoding.jpeg import decode_jpeg
from retina_nets.data.decoding.standard import (
    decode_jpeg2000,
    decode_netpbm,
    decode_png,
    decode_with_pillow,
)
from retina_nets.data.decoding.tiff import decode_tiff
from retina_nets.errors import ImageError


class _Format(NamedTuple):
    name: str
    signature: bytes  # A regular expression for the start of the content
    suffixes: str
    decode: Callable[[bytes], DecodedImage]


# DICOM is first, because its 128-byte preamble may hold a TIFF header.
_FORMATS = (
    _Format("DICOM", rb".{128}DICM", ".dcm .dicom", decode_dicom),
    _Format("JPEG", rb"\xff\xd8\xff", ".jpg .jpeg .jpe .jfif", decode_jpeg),
    _Format("PNG", rb"\x89PNG", ".png", decode_png),
    _Format("TIFF", rb"II[*+]\0|MM\0[*+]", ".tif .tiff", decode_tiff),
    _Format("JPEG 2000", rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51", ".jp2 .j2k", decode_jpeg2000),
    _Format("Netpbm", rb"P[1-6]\s+[#\d]", ".ppm .pgm .pbm .pnm", decode_netpbm),
    _Format("AVIF", rb".{4}ftyp(.{4})*?avi[fs]", ".avif", decode_with_pillow),
    _Format("BMP", rb"BM.{13}\0\0\0", ".bmp", decode_with_pillow),
    _Format("GIF", rb"GIF8[79]a", ".gif", decode_with_pillow),
    _Format("WebP", rb"RIFF.{4}WEBP", ".webp", decode_with_pillow),
)
_SIGNATURE_BYTES = 132
# Image formats without a decoder. Such a file gets an error, and is not counted as a non-image.
_UNSUPPORTED_SUFFIXES = ".heic .heif .jxl .psd"
# Most of these are TIFF files, whose readable page is a preview or the sensor's mosaic.
_RAW_SUFFIXES = ".arw .cr2 .cr3 .dng .nef .orf .raf .rw2"
_SUFFIXES = frozenset(
    " ".join([*(f.suffixes for f in _FORMATS), _UNSUPPORTED_SUFFIXES, _RAW_SUFFIXES]).split()
)


def get_image_stem(path: Path) -> str | None:
    """Return the file name without its image suffix and `.gz`, or None if it has no such suffix."""
    uncompressed = path.with_suffix("") if path.suffix.lower() == ".gz" else path
    return uncompressed.stem if uncompressed.suffix.lower() in _SUFFIXES else None


def is_image_file(path: Path) -> bool:
    """Return whether the suffix or the content of a file is that of an image.

    Raises:
        OSError: The file has no image suffix, and cannot be read.
    """
    if get_image_stem(path) is not None:
        return True
    if not path.is_file() or path.name == "DICOMDIR":
        return False
    with path.open("rb") as file:
        return _detect_format(file.read(_SIGNATURE_BYTES)) is not None


def decode_file(source: ImageFile) -> DecodedImage:
    """Decode an image from a path, from bytes or from a binary file. It may be gzipped.

    A seekable file is read from its start, and is left open.

    Raises:
        ImageError: The file is unreadable, corrupt, too large, or of an unsupported format.
    """
    with name_errors(source):
        if os.path.splitext(get_source_name(source))[1].lower() in _RAW_SUFFIXES.split():
            raise ImageError("camera raw files are not supported: export the photo as TIFF or PNG")
        return _decode_content(read_content(source))


@contextmanager
def translate_decoder_errors(format_name: str) -> Iterator[None]:
    """Raise any failure of a decoding library as an `ImageError`."""
    try:
        yield
    except ImageError, MemoryError:
        raise
    except Exception as error:  # The libraries have no common exception type.
        raise ImageError(f"the {format_name} data is truncated or corrupt ({error})") from error


def _detect_format(content: bytes) -> _Format | None:
    start = content[:_SIGNATURE_BYTES]
    return next((f for f in _FORMATS if re.match(f.signature, start, re.DOTALL)), None)


def _decode_content(content: bytes) -> DecodedImage:
    if (image_format := _detect_format(content)) is None:
        names = ", ".join(sorted(f.name for f in _FORMATS))
        raise ImageError(f"not an image in a supported format ({names})")
    with translate_decoder_errors(image_format.name):
        return image_format.decode(content)
