"""The encoded content of a path, of bytes or of a binary file."""

import gzip
import io
import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from retina_nets.data.arrays import ImageFile
from retina_nets.data.decoding import limits
from retina_nets.errors import ImageError
from retina_nets.utils.files import PathLike, expand_path, hash_file

_READ_BYTES = 2**24


def get_source_name(source: object) -> str:
    """Return the name of an image for error messages: its path, if it has one."""
    # Open files have `name`, and PIL images have `filename`.
    for path in (source, getattr(source, "filename", None), getattr(source, "name", None)):
        if isinstance(path, str | os.PathLike) and path:
            return str(path)
    return "the image"


@contextmanager
def name_errors(source: object) -> Iterator[None]:
    """Raise the block's `ImageError` or `OSError` as an `ImageError` that names `source`."""
    try:
        yield
    except (ImageError, OSError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ImageError(f"{get_source_name(source)}: {cause}") from error


def read_content(source: ImageFile) -> bytes:
    """Return the content of `source`, decompressed if it is gzipped."""
    if isinstance(source, str | os.PathLike):
        content = _resolve_regular_file(source).read_bytes()
    elif isinstance(source, bytes | bytearray | memoryview):
        content = bytes(source)
        limits.check_byte_count(len(content), "the file")
    else:
        content = _read_stream(source)
    if content.startswith(b"\x1f\x8b"):
        content = _decompress_gzip(content)
    if not content:
        raise ImageError("the file is empty")
    return content


def hash_image_file(path: PathLike) -> str:
    """Return the SHA-256 of a file, with the size limit and the errors of `decode_file`."""
    with name_errors(path):
        return hash_file(_resolve_regular_file(path))


def _resolve_regular_file(path: PathLike) -> Path:
    file_path = expand_path(path)
    try:
        status = file_path.stat()
    except ValueError as error:
        raise ImageError(f"the path is invalid ({error})") from error
    if not stat.S_ISREG(status.st_mode):  # Opening a FIFO would block.
        raise ImageError("it is not a readable, regular file")
    limits.check_byte_count(status.st_size, "the file")
    return file_path


def _read_stream(file: io.Reader[bytes]) -> bytes:
    if getattr(file, "closed", False) or not isinstance(file.read(0), bytes):
        raise ImageError("the file must be open in binary mode ('rb')")
    if hasattr(file, "seekable") and hasattr(file, "seek") and file.seekable():
        file.seek(0)
    content = io.BytesIO()
    while chunk := file.read(_READ_BYTES):
        limits.check_byte_count(content.tell() + len(chunk), "the file")
        content.write(chunk)
    return content.getvalue()


def _decompress_gzip(content: bytes) -> bytes:
    try:
        with gzip.open(io.BytesIO(content)) as file:  # Seeking keeps nothing in memory.
            limits.check_byte_count(file.seek(limits.MAX_FILE_BYTES + 1), "the decompressed data")
        return gzip.decompress(content)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ImageError(f"the gzip data is truncated or corrupt ({error})") from error
