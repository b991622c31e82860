"""The table of image formats, and the reading of files."""

import gzip
import io
import re
import stat
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from retina_nets.data.decoding import limits
from retina_nets.data.decoding.dicom import decode_dicom
from retina_nets.data.decoding.image import DecodedImage
from retina_nets.data.decoding.standard import (
    decode_jpeg,
    decode_jpeg2000,
    decode_netpbm,
    decode_png,
    decode_with_pillow,
)
from retina_nets.data.decoding.tiff import decode_tiff
from retina_nets.errors import ImageError
from retina_nets.utils.files import PathLike, expand_path, hash_file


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


def decode_file(path: PathLike) -> DecodedImage:
    """Decode an image file, which may be gzipped.

    Raises:
        ImageError: The file is unreadable, corrupt, too large, or of an unsupported format.
    """
    with _check_image_path(path) as file_path:
        return _decode_content(_read_content(file_path))


def hash_image_file(path: PathLike) -> str:
    """Return the SHA-256 of a file, with the checks and errors of `decode_file`."""
    with _check_image_path(path) as file_path:
        return hash_file(file_path)


@contextmanager
def _check_image_path(path: PathLike) -> Iterator[Path]:
    """Check the file before it is opened, and add its path to any error."""
    file_path = expand_path(path)
    try:
        status = file_path.stat()
        if not stat.S_ISREG(status.st_mode):  # Opening a FIFO would block.
            raise ImageError("it is not a readable, regular file")
        limits.check_byte_count(status.st_size, "the file")
        if file_path.suffix.lower() in _RAW_SUFFIXES.split():
            raise ImageError("camera raw files are not supported: export the photo as TIFF or PNG")
        yield file_path
    except (ImageError, OSError) as error:
        raise ImageError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _detect_format(content: bytes) -> _Format | None:
    start = content[:_SIGNATURE_BYTES]
    return next((f for f in _FORMATS if re.match(f.signature, start, re.DOTALL)), None)


def _read_content(path: Path) -> bytes:
    content = path.read_bytes()
    if content.startswith(b"\x1f\x8b"):
        try:
            with gzip.open(io.BytesIO(content)) as file:  # Seeking keeps nothing in memory.
                limits.check_byte_count(
                    file.seek(limits.MAX_FILE_BYTES + 1), "the decompressed data"
                )
            content = gzip.decompress(content)
        except (EOFError, zlib.error) as error:
            raise ImageError(f"the gzip data is truncated or corrupt ({error})") from error
    if not content:
        raise ImageError("the file is empty")
    return content


def _decode_content(content: bytes) -> DecodedImage:
    if (image_format := _detect_format(content)) is None:
        names = ", ".join(sorted(f.name for f in _FORMATS))
        raise ImageError(f"not an image in a supported format ({names})")
    try:
        return image_format.decode(content)
    except ImageError, MemoryError:
        raise
    except Exception as error:  # The decoding libraries have no common exception type.
        raise ImageError(
            f"the {image_format.name} data is truncated or corrupt ({error})"
        ) from error
