"""Size limits, which are checked before memory is allocated."""

import zlib

from retina_nets.errors import ImageError

MAX_PIXEL_COUNT = 120_000_000
MAX_FILE_BYTES = 2**30
_CHUNK_BYTES = 2**14  # Deflate expands by a factor of 1,032 at most.


def check_pixel_count(width: int, height: int) -> None:
    """Raise if an image exceeds `MAX_PIXEL_COUNT`."""
    if width * height > MAX_PIXEL_COUNT:
        raise ImageError(
            f"{width}x{height} exceeds the limit of {MAX_PIXEL_COUNT // 10**6} megapixels"
        )


def check_byte_count(byte_count: int, subject: str) -> None:
    """Raise if `byte_count` exceeds `MAX_FILE_BYTES`."""
    if byte_count > MAX_FILE_BYTES:
        raise ImageError(f"{subject} exceeds the limit of {MAX_FILE_BYTES >> 20} MiB")


def check_inflated_size(compressed: bytes) -> None:
    """Raise if a raw deflate stream inflates past the limit. The output is not kept."""
    decompressor, byte_count = zlib.decompressobj(-zlib.MAX_WBITS), 0
    for start in range(0, len(compressed), _CHUNK_BYTES):
        byte_count += len(decompressor.decompress(compressed[start : start + _CHUNK_BYTES]))
        check_byte_count(byte_count, "the decompressed data")
        if decompressor.eof:
            return
