"""The marker segments of a JPEG stream (ITU-T T.81, annex B)."""

import re
import struct
from collections.abc import Iterable
from typing import NamedTuple

SOI, EOI, SOS = 0xD8, 0xD9, 0xDA
APP0, APP1, APP14 = 0xE0, 0xE1, 0xEE
SOF_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
# Any marker but a restart marker, which is part of a scan's data
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd8-\xfe]")


class Segment(NamedTuple):
    """A marker, its parameters, and for SOS the entropy-coded data that follows them."""

    marker: int
    payload: bytes
    scan_data: bytes = b""


class FrameHeader(NamedTuple):
    """The parameters of the SOF segment. `sampling_factors` has one byte for each component."""

    marker: int
    precision: int
    height: int
    width: int
    sampling_factors: bytes

    @property
    def is_sequential(self) -> bool:
        """Whether each scan holds all DCT coefficients of its components."""
        return self.marker % 4 < 2

    @property
    def is_lossless(self) -> bool:
        """Whether the samples are coded without a DCT."""
        return self.marker % 4 == 3


def split_segments(content: bytes) -> list[Segment]:
    """Return the segments between SOI and EOI, without the padding between them."""
    segments, match = [], _MARKER.search(content, 2)
    while match and (marker := match[0][1]) != EOI:
        start = match.end()
        stop = start + int.from_bytes(content[start : start + 2])
        if marker == SOI or not start + 2 <= stop <= len(content):
            raise ValueError(f"invalid segment at byte {match.start()}")
        match = _MARKER.search(content, stop)
        scan_data = content[stop : match.start() if match else None] if marker == SOS else b""
        segments.append(Segment(marker, content[start + 2 : stop], scan_data))
    if match is None and not _has_all_scans(segments):
        raise ValueError("the EOI marker is missing")
    return segments


def join_segments(segments: Iterable[Segment]) -> bytes:
    """Return the stream of `segments`, with SOI and EOI."""
    parts = [b"\xff\xd8"]
    for marker, payload, scan_data in segments:
        parts += struct.pack(">BBH", 0xFF, marker, len(payload) + 2), payload, scan_data
    return b"".join([*parts, b"\xff\xd9"])


def parse_frame_header(segments: Iterable[Segment]) -> FrameHeader:
    """Return the first frame header."""
    for marker, payload, _ in segments:
        if marker in SOF_MARKERS:
            precision, height, width = struct.unpack_from(">BHH", payload)
            return FrameHeader(marker, precision, height, width, payload[7::3])
    raise ValueError("the frame header is missing")


def declare_8_bits(segments: Iterable[Segment]) -> list[Segment]:
    """Change the declared precision, for parsers that accept no other. Scans stay decodable."""
    return [
        Segment(s.marker, b"\x08" + s.payload[1:]) if s.marker in SOF_MARKERS else s
        for s in segments
    ]


def _has_all_scans(segments: list[Segment]) -> bool:
    """The decoder detects a truncated scan, but not a missing one."""
    frame = parse_frame_header(segments)
    component_count = sum(segment.payload[0] for segment in segments if segment.marker == SOS)
    return frame.is_sequential and component_count == len(frame.sampling_factors)
