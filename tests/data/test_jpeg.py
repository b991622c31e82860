"""JPEG streams: irregular metadata is accepted, and damaged scan data is refused."""

import io

import imagecodecs
import numpy as np
import pytest
import simplejpeg
from PIL import Image
from pydicom import uid
from support.encoding import encode_dicom, encode_image, encode_with_exif_rotation
from support.synthetic import make_fundus_sample

from retina_nets.data.decoding import decode_file
from retina_nets.data.reading import read_photo
from retina_nets.errors import ImageError

RGB = make_fundus_sample(0)[0][:96, :96].copy()
RGB_12_BIT = RGB * np.uint16(16)
DQT, SOF0, SOS, EOI = b"\xff\xdb", b"\xff\xc0", b"\xff\xda", b"\xff\xd9"
JFIF_END = 20


def replace_bytes(content, start, length, replacement):
    return content[:start] + replacement + content[start + length :]


def encode_3x1_subsampling():
    """No available encoder writes these factors, so a gray stream gets new headers."""
    # With equal tables for all components, the scan is one sequence of blocks: 5 for each unit.
    jpeg = encode_image(RGB[:, :80, 1], "JPEG", quality=95)
    frame = bytes([0, 17, 8, 0, 96, 0, 48, 3, 1, 0x31, 0, 2, 0x11, 0, 3, 0x11, 0])
    jpeg = replace_bytes(jpeg, jpeg.index(SOF0) + 2, 11, frame)
    return replace_bytes(
        jpeg, jpeg.index(SOS) + 2, 8, bytes([0, 12, 3, 1, 0, 2, 0, 3, 0, 0, 63, 0])
    )


STREAMS = {
    "baseline": lambda: encode_image(RGB, "JPEG", quality=95),
    "optimized": lambda: encode_image(RGB, "JPEG", quality=95, optimize=True),
    "restart markers": lambda: encode_image(RGB, "JPEG", quality=95, restart_marker_rows=1),
    "progressive": lambda: encode_image(RGB, "JPEG", quality=95, progressive=True),
    "gray": lambda: encode_image(RGB, "JPEG", "L", quality=95),
    "3x1 subsampling": encode_3x1_subsampling,
    "12 bits": lambda: imagecodecs.jpeg8_encode(RGB_12_BIT, level=95, bitspersample=12),
    "lossless": lambda: imagecodecs.jpeg8_encode(RGB[..., 1].copy(), lossless=True),
    "lossless 12 bits": lambda: imagecodecs.jpeg8_encode(
        RGB_12_BIT[..., 1].copy(), lossless=True, bitspersample=12
    ),
}
IRREGULARITIES = {
    "none": lambda j: j,
    "padding between segments": lambda j: replace_bytes(j, j.index(SOS), 0, b"\0\0\x17"),
    "zeros before EOI": lambda j: j[:-2] + bytes(100) + EOI,
    "fill bytes before EOI": lambda j: j[:-2] + b"\xff" * 9 + EOI,
    "JFIF revision": lambda j: j.replace(b"JFIF\0\x01", b"JFIF\0\x02", 1),
    "incomplete ICC profile": lambda j: replace_bytes(
        j, 2, 0, b"\xff\xe2\x00\x14ICC_PROFILE\0\x01\x02" + bytes(4)
    ),
    "invalid EXIF": lambda j: replace_bytes(j, 2, 0, b"\xff\xe1\x00\x12Exif\0\0" + b"?" * 10),
    "appended image": lambda j: j + encode_image(RGB[:8], "JPEG"),
}
DAMAGES = {
    "truncated": lambda j: j[: len(j) * 3 // 4],
    "truncated before EOI": lambda j: j[: len(j) * 3 // 4] + EOI,
    "missing block": lambda j: replace_bytes(j, len(j) - 600, 300, b""),
    "repeated block": lambda j: replace_bytes(j, len(j) - 300, 0, j[-600:-300]),
    "zero-filled tail": lambda j: j[:-600] + bytes(60_000),
}


@pytest.mark.parametrize("irregularity", IRREGULARITIES)
@pytest.mark.parametrize("stream", STREAMS)
def test_irregular_metadata_gives_the_same_pixels(stream, irregularity):
    jpeg = STREAMS[stream]()
    actual = decode_file(IRREGULARITIES[irregularity](jpeg)).pixels
    assert np.array_equal(actual, imagecodecs.jpeg8_decode(jpeg))


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("stream", STREAMS)
def test_damaged_scan_data_is_refused_despite_irregular_metadata(stream, damage):
    jpeg = IRREGULARITIES["incomplete ICC profile"](STREAMS[stream]())
    with pytest.raises(ImageError, match="truncated or corrupt"):
        decode_file(DAMAGES[damage](jpeg))


def test_random_damage_is_refused_whenever_libjpeg_warns():
    jpeg, random, refusal_count = STREAMS["baseline"](), np.random.default_rng(0), 0
    for start in random.integers(jpeg.index(SOS) + 14, len(jpeg) - 10, 200):
        damaged = replace_bytes(jpeg, start, 8, random.bytes(8))
        try:
            simplejpeg.decode_jpeg(damaged, strict=True)
        except ValueError:
            refusal_count += 1
            with pytest.raises(ImageError):
                decode_file(damaged)
    assert refusal_count > 50


def test_zero_scan_parameters_of_a_sequential_stream_are_ignored():
    jpeg = encode_with_exif_rotation(RGB, "JPEG")
    irregular = replace_bytes(jpeg, jpeg.index(SOS) + 11, 3, bytes(3))
    assert np.array_equal(read_photo(irregular), np.rot90(Image.open(io.BytesIO(jpeg))))


def test_missing_eoi_is_accepted_only_if_no_scan_can_be_missing():
    baseline, progressive = STREAMS["baseline"](), STREAMS["progressive"]()
    assert np.array_equal(read_photo(baseline[:-2]), read_photo(baseline))
    with pytest.raises(ImageError, match="EOI marker is missing"):
        read_photo(progressive[: progressive.rindex(SOS)])


@pytest.mark.parametrize(
    ("pixels", "photometric"),
    [(RGB_12_BIT[..., 1].copy(), "MONOCHROME2"), (RGB_12_BIT, "YBR_FULL")],
)
@pytest.mark.parametrize("is_lossless", [False, True])
def test_12_bit_dicom(pixels, photometric, is_lossless):
    if is_lossless:
        space = "RGB" if pixels.ndim == 3 else "GRAY"
        photometric, syntax = photometric.replace("YBR_FULL", "RGB"), uid.JPEGLosslessSV1
        options = {"lossless": True, "colorspace": space, "outcolorspace": space}
    else:
        syntax, options = uid.JPEGExtended12Bit, {"level": 98, "subsampling": "444"}
    frame = imagecodecs.jpeg8_encode(pixels, bitspersample=12, **options)
    actual = decode_file(encode_dicom(pixels, photometric, frame, syntax, bits=12)).pixels
    assert np.abs(actual - pixels.astype(int)).mean() <= (0 if is_lossless else 4)


def test_dicom_tagged_rgb_is_ycbcr_only_if_subsampled():
    subsampled = encode_image(RGB, "JPEG", quality=98, subsampling=1)
    # Pillow stores a YCbCr image without conversion, so this frame has RGB components.
    buffer = io.BytesIO()
    Image.frombytes("YCbCr", RGB.shape[:2], RGB).save(buffer, "JPEG", quality=98, subsampling=0)
    for jpeg in (subsampled, buffer.getvalue()):
        dicom = encode_dicom(RGB, "RGB", jpeg[:2] + jpeg[JFIF_END:], uid.JPEGBaseline8Bit)
        assert np.abs(read_photo(dicom) - RGB.astype(int)).mean() < 3
