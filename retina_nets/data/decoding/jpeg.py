"""The JPEG decoder, which refuses damaged scan data and accepts irregular metadata.

libjpeg reports both as warnings, which most of its bindings ignore, and simplejpeg raises. The
stream is therefore rebuilt with regular metadata, so that any warning is about the scan data.
"""

__lazy_modules__ = ["imagecodecs", "simplejpeg"]

import re
from collections.abc import Iterator

import imagecodecs
import numpy as np
import simplejpeg

from retina_nets.data.arrays import ImageArray
from retina_nets.data.decoding.image import DecodedImage, convert_cmyk_to_rgb
from retina_nets.data.decoding.jpeg_segments import (
    APP0,
    APP1,
    APP14,
    SOF_MARKERS,
    SOS,
    FrameHeader,
    Segment,
    declare_8_bits,
    join_segments,
    parse_frame_header,
    split_segments,
)
from retina_nets.data.decoding.limits import check_pixel_count
from retina_nets.data.decoding.standard import get_orientation, open_header

_JFIF_SEGMENT = Segment(APP0, b"JFIF\0\x01\x01\0\0\x01\0\x01\0\0")
_ADOBE_RGB_SEGMENT = Segment(APP14, b"Adobe\0\x64\0\0\0\0\0")
_SEQUENTIAL_SCAN_PARAMETERS = bytes([0, 63, 0])  # Ss, Se, and Ah with Al
_COLOR_SPACES = {1: "GRAY", 3: "RGB", 4: "CMYK"}
_MAX_PREFETCH_BYTES = 16  # libjpeg's bit buffer, and zeros at the end of the last block
_PROBE_BYTES = 32
_RESTART_MARKER_OR_END = re.compile(rb"(?=\xff[\xd0-\xd7])|\Z")


def decode_jpeg(content: bytes) -> DecodedImage:
    """Decode a JPEG file. The further images of an MPO file are previews, and are ignored."""
    segments = split_segments(content)
    pixels = _decode_segments(segments, is_rgb=False)
    if all(segment.marker != APP1 for segment in segments):  # No EXIF or XMP
        return DecodedImage(pixels)
    metadata = [Segment(m, payload) for m, payload, _ in segments if m in {APP1, SOS, *SOF_MARKERS}]
    header = open_header(join_segments(declare_8_bits(metadata)))
    return DecodedImage(pixels, get_orientation(header))


def decode_jpeg_stream(content: bytes, *, is_rgb: bool = False) -> ImageArray:
    """Decode a lossy or lossless stream to (H, W) gray or (H, W, 3) RGB, at its own precision.

    Args:
        content: The stream.
        is_rgb: The container declares that the components need no color conversion. A lossy
            stream overrides this with a JFIF or Adobe segment, or with subsampled components.
    """
    return _decode_segments(split_segments(content), is_rgb)


def _decode_segments(segments: list[Segment], is_rgb: bool) -> ImageArray:
    frame = parse_frame_header(segments)
    check_pixel_count(frame.width, frame.height)
    if (color_space := _COLOR_SPACES.get(len(frame.sampling_factors))) is None:
        raise ValueError(f"it has {len(frame.sampling_factors)} components")
    segments = list(_regularize_segments(segments, frame, is_rgb and color_space == "RGB"))
    try:
        pixels = _decode_strictly(join_segments(declare_8_bits(segments)), color_space)
    except ValueError as error:
        if "subsampling level" not in str(error):
            raise
        pixels = _decode_uncommon_subsampling(segments, color_space)
    else:
        if frame.precision != 8:  # The strict decoder has only verified the scan data.
            pixels = _decode_leniently(segments, color_space)
    if color_space == "CMYK":
        return convert_cmyk_to_rgb(pixels)
    return pixels.reshape(pixels.shape[:2]) if color_space == "GRAY" else pixels


def _regularize_segments(
    segments: list[Segment], frame: FrameHeader, is_rgb: bool
) -> Iterator[Segment]:
    """Yield only the segments that determine the pixels, in the form that libjpeg expects."""
    if is_rgb and len(set(frame.sampling_factors)) == 1:
        yield _ADOBE_RGB_SEGMENT
    keeps_color_segments = not (is_rgb and frame.is_lossless)
    for segment in segments:
        if segment.marker == SOS and frame.is_sequential:
            yield segment._replace(payload=segment.payload[:-3] + _SEQUENTIAL_SCAN_PARAMETERS)
        elif segment.marker < APP0 or (keeps_color_segments and segment.marker == APP14):
            yield segment
        elif keeps_color_segments and (segment.marker, segment.payload[:5]) == (APP0, b"JFIF\0"):
            yield _JFIF_SEGMENT


def _decode_strictly(stream: bytes, color_space: str) -> ImageArray:
    """Decode 8-bit samples. Unused bytes after the last scan must be zero padding."""
    try:
        return np.asarray(simplejpeg.decode_jpeg(stream, color_space, strict=True))
    except ValueError as error:
        match = re.search(r"(\d+) extraneous bytes before marker 0xd9", str(error))
        body, eoi = stream[:-2].rstrip(b"\xff"), stream[-2:]
        zero_count = len(body) - len(body.rstrip(b"\0"))
        # If the decoder used more of the zeros, they have replaced scan data.
        if not match or not 0 <= zero_count - int(match[1]) <= _MAX_PREFETCH_BYTES:
            raise
    return np.asarray(
        simplejpeg.decode_jpeg(body[: -int(match[1])] + eoi, color_space, strict=True)
    )


def _decode_leniently(segments: list[Segment], color_space: str) -> ImageArray:
    return np.asarray(imagecodecs.jpeg8_decode(join_segments(segments), outcolorspace=color_space))


def _decode_uncommon_subsampling(segments: list[Segment], color_space: str) -> ImageArray:
    """Decode what simplejpeg cannot, and verify the length of the scan data by changing it.

    Bytes that are appended to any scan or restart interval must not affect the pixels, and the
    last bytes of the last scan must, unless they are zero padding.
    """
    pixels = _decode_leniently(segments, color_space)
    probe = b"\xa5" * _PROBE_BYTES
    extended = [
        s._replace(scan_data=_RESTART_MARKER_OR_END.sub(probe, s.scan_data.rstrip(b"\xff")))
        if s.marker == SOS
        else s
        for s in segments
    ]
    if not np.array_equal(_decode_leniently(extended, color_space), pixels):
        raise ValueError("premature end of the scan data")
    *preceding, last = segments

    def needs_bytes_from(index: int) -> bool:
        shortened = last._replace(scan_data=last.scan_data[: max(index, 0)])
        return not np.array_equal(_decode_leniently([*preceding, shortened], color_space), pixels)

    padding_start = len(last.scan_data.rstrip(b"\0"))
    if needs_bytes_from(len(last.scan_data) - _PROBE_BYTES) or (
        needs_bytes_from(padding_start - _PROBE_BYTES)
        and not needs_bytes_from(padding_start + _MAX_PREFETCH_BYTES)
    ):
        return pixels
    raise ValueError("extraneous bytes after the scan data")
