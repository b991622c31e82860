"""Photos in the forms that users have: decoded to the same pixels, or refused by name."""

import gzip
import io
import os

import imagecodecs
import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from pydicom import uid
from support.encoding import (
    create_exif,
    encode_16bit,
    encode_dicom,
    encode_image,
    encode_tiff,
    encode_with_exif_rotation,
    make_jpeg_with_declared_size,
    make_png_with_declared_size,
    truncate_jpeg_scan,
)
from support.synthetic import compute_dice, make_fundus_sample

import retina_nets
from retina_nets.data.decoding import decode_file, is_image_file, limits
from retina_nets.data.reading import read_photo, read_photo_and_opacity
from retina_nets.errors import ImageError

HIGH_QUALITY = {"quality": 98, "subsampling": 0}
ADOBE_YCBCR_SEGMENT = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x01"


def encode_jpeg_dicom(rgb, segment=b"", **attributes):
    jpeg = encode_image(rgb, "JPEG", **HIGH_QUALITY)
    frame = jpeg[:20] + segment + jpeg[20:]
    return encode_dicom(rgb, "YBR_FULL", frame, uid.JPEGBaseline8Bit, **attributes)


def invert_byte(content, index):
    return content[:index] + bytes([content[index] ^ 255]) + content[index + 1 :]


LOSSLESS = {
    **{
        name: lambda x, name=name: encode_image(x, name)
        for name in ("PNG", "BMP", "PPM", "JPEG2000")
    },
    "webp": lambda x: encode_image(x, "WEBP", lossless=True),
    "alpha": lambda x: encode_image(x, "PNG", "RGBA"),
    "gzip": lambda x: gzip.compress(encode_image(x, "PPM")),
    "16-bit png": lambda x: encode_16bit(x, ".png", 257),
    "16-bit ppm": lambda x: encode_16bit(x, ".ppm", 257),
    "rotated png": lambda x: encode_with_exif_rotation(x, "PNG"),
    "lzw tiff": lambda x: encode_image(x, "TIFF", compression="tiff_lzw"),
    "12-bit tiff": lambda x: encode_16bit(x, ".tiff", 16),
    "rotated tiff": lambda x: encode_with_exif_rotation(x, "TIFF"),
    "cmyk tiff": lambda x: encode_image(x, "TIFF", "CMYK"),
    "alpha tiff": lambda x: encode_image(x, "TIFF", "RGBA"),
    "planar tiff": lambda x: encode_tiff(
        x.transpose(2, 0, 1) * np.uint16(257), photometric="rgb", planarconfig="separate"
    ),
    "float tiff": lambda x: encode_tiff(x / np.float32(255), photometric="rgb"),
    "tiled tiff": lambda x: encode_tiff(x, tile=(32, 32), compression="zlib"),
    "tiff with a thumbnail": lambda x: encode_tiff(x[::4, ::4], x),
    "dicom": encode_dicom,
    "deflated dicom": lambda x: encode_dicom(x, syntax=uid.DeflatedExplicitVRLittleEndian),
    "jpeg 2000 dicom": lambda x: encode_dicom(
        x, "RGB", encode_image(x, "JPEG2000", no_jp2=True), uid.JPEG2000Lossless
    ),
    "jpeg-ls dicom": lambda x: encode_dicom(
        x, "RGB", imagecodecs.jpegls_encode(x), uid.JPEGLSLossless
    ),
    "lossless jpeg dicom": lambda x: encode_dicom(
        x,
        "RGB",
        imagecodecs.jpeg8_encode(x, lossless=True, colorspace="RGB", outcolorspace="RGB"),
        uid.JPEGLosslessSV1,
    ),
}
LOSSY = {
    "progressive": lambda x: encode_image(x, "JPEG", progressive=True, **HIGH_QUALITY),
    "cmyk": lambda x: encode_image(x, "JPEG", "CMYK", **HIGH_QUALITY),
    "rotated jpeg": lambda x: encode_with_exif_rotation(x, "JPEG", **HIGH_QUALITY),
    "jpeg with a trailer": lambda x: encode_image(x, "JPEG", **HIGH_QUALITY) + bytes(100),
    "avif": lambda x: encode_image(x, "AVIF", quality=95, subsampling="4:4:4"),
    "jpeg tiff": lambda x: encode_image(x, "TIFF", compression="jpeg", quality=98),
    "ycbcr jpeg tiff": lambda x: encode_tiff(x, compression="jpeg", subsampling=(1, 1)),
    "jpeg dicom": encode_jpeg_dicom,
    "planar jpeg dicom": lambda x: encode_jpeg_dicom(x, PlanarConfiguration=1),
    "adobe jpeg dicom": lambda x: encode_jpeg_dicom(x, ADOBE_YCBCR_SEGMENT),
}
IN_MEMORY = {
    "float": lambda x: x / 255,
    "uint16": lambda x: x * np.uint16(257),
    "int64": lambda x: x.astype(np.int64),
    "big-endian": lambda x: (x * np.uint16(257)).astype(">u2"),
    "view": lambda x: x[::-1].copy()[::-1],
    "tensor": lambda x: torch.tensor(x).permute(2, 0, 1),
    "float tensor": lambda x: torch.tensor(x).permute(2, 0, 1).div(255).requires_grad_(),
    "pil png": lambda x: Image.open(io.BytesIO(encode_with_exif_rotation(x, "PNG"))),
    "pil tiff": lambda x: Image.open(io.BytesIO(encode_with_exif_rotation(x, "TIFF"))),
}


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(content):
        (path := tmp_path / "œil 眼底 (1).2024.jpg").write_bytes(content)
        return read_photo(path)

    return write_and_read


@pytest.mark.parametrize("name", LOSSLESS | LOSSY)
def test_file_decodes_to_the_same_pixels(name, photo, read_content):
    expected = np.asarray(photo)[100:300, :250].copy()
    actual = read_content((LOSSLESS | LOSSY)[name](expected)).astype(np.float64)
    scale = actual.sum() / expected.sum() if actual.max() > 255 or actual.max() <= 1 else 1
    assert np.abs(actual / scale - expected).mean() < (1.5 if name in LOSSY else 1e-4)


@pytest.mark.parametrize("name", IN_MEMORY)
def test_array_gives_the_same_mask(name, photo, model, reference_prediction):
    result = retina_nets.predict(model, IN_MEMORY[name](np.asarray(photo)))
    assert compute_dice(result.mask, reference_prediction.mask) > 0.995


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_matches_pillow(orientation, read_content):
    content = encode_image(make_fundus_sample(0)[0][:100], "PNG", exif=create_exif(orientation))
    assert np.array_equal(
        read_content(content), ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    )


@pytest.mark.parametrize(
    ("encode", "factor"),
    [
        (lambda gray: encode_dicom(255 - gray, "MONOCHROME1"), 1),
        (lambda gray: encode_tiff(255 - gray, photometric="miniswhite"), 1),
        (lambda gray: encode_tiff(~(gray * np.uint16(257)), photometric="miniswhite"), 257),
    ],
)
def test_inverted_grayscale(encode, factor, read_content):
    gray = make_fundus_sample(0)[0][..., 1]
    assert np.array_equal(read_content(encode(gray)), np.dstack([gray] * 3) * np.uint16(factor))


@pytest.mark.parametrize("image_format", ["PNG", "TIFF", "WEBP"])
def test_transparent_pixels_are_black(image_format, tmp_path):
    rgb, _, fov = make_fundus_sample(0)
    rgba = np.dstack([np.maximum(rgb, 99), fov * np.uint8(255)])
    (tmp_path / "image").write_bytes(encode_image(rgba, image_format, lossless=True, exact=True))
    pixels, opaque = read_photo_and_opacity(tmp_path / "image")
    assert np.array_equal(opaque, fov)
    assert np.array_equal(pixels, rgba[..., :3] * fov[..., None])


@pytest.mark.parametrize(
    ("encode", "cause"),
    [
        (lambda x: b"", "empty"),
        (lambda x: b"<html>404</html>", "not an image"),
        (lambda x: encode_image(x, "JPEG")[:1500], "truncated"),
        (truncate_jpeg_scan, "truncated"),
        (lambda x: encode_image(x, "PNG")[:9000], "truncated"),
        (lambda x: invert_byte(encode_image(x, "PNG"), -40), "corrupt"),
        (lambda x: invert_byte(encode_image(x, "PNG", "P"), -15), "corrupt"),
        (lambda x: encode_image(x, "BMP")[:9000], "truncated"),
        (lambda x: encode_image(x, "PPM")[:9000], "truncated"),
        (lambda x: encode_image(x, "JPEG2000")[:9000], "truncated"),
        (lambda x: encode_tiff(x)[:9000], "truncated"),
        (lambda x: encode_tiff(x, x), "2 pages"),
        (lambda x: encode_image(x, "TIFF", "LAB"), "CIELAB"),
        (
            lambda x: encode_image(x, "GIF", save_all=True, append_images=[Image.fromarray(~x)]),
            "frames",
        ),
        (lambda x: encode_dicom(x)[:9000], "DICOM"),
        (lambda x: encode_dicom(np.stack([x] * 2)), "2 frames"),
        (
            lambda x: encode_dicom(x, "YBR_FULL", truncate_jpeg_scan(x), uid.JPEGBaseline8Bit),
            "truncated",
        ),
        (
            lambda x: encode_dicom(
                x, "RGB", make_jpeg_with_declared_size(x, 30_000), uid.JPEGBaseline8Bit
            ),
            "120 megapixels",
        ),
        (
            lambda x: encode_dicom(
                x, syntax=uid.DeflatedExplicitVRLittleEndian, EncapsulatedDocument=bytes(2**21)
            ),
            "decompressed data exceeds",
        ),
        (lambda x: gzip.compress(encode_image(x, "PPM"))[:900], "truncated"),
        (lambda x: gzip.compress(bytes(2**21)), "decompressed data exceeds"),
        (lambda x: make_png_with_declared_size(11_000), "120 megapixels"),
        (lambda x: make_png_with_declared_size(60_000), "120 megapixels"),
        (lambda x: encode_image(0 * x, "PNG"), "blank"),
        (lambda x: encode_image(0 * x + 255, "JPEG"), "blank"),
        (lambda x: encode_image(np.dstack([x, 0 * x[..., 0]]), "PNG"), "transparent"),
        (lambda x: encode_image(x[:8, :8], "PNG"), "too small"),
    ],
)
def test_invalid_file_error_names_it_and_the_cause(encode, cause, model, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 2**20)
    (tmp_path / "bad.png").write_bytes(encode(make_fundus_sample(0)[0]))
    with pytest.raises(ImageError, match=f"bad.png: .*{cause}"):
        retina_nets.predict(model, tmp_path / "bad.png")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="requires FIFOs")
def test_fifo_is_not_opened(tmp_path):
    os.mkfifo(tmp_path / "fifo.png")
    with pytest.raises(ImageError, match="regular file"):
        read_photo(tmp_path / "fifo.png")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (np.full((40, 40, 3), np.nan), "non-finite"),
        (torch.linspace(-2, 2, 1600).view(40, 40), "normalized"),
        (np.zeros((2, 3, 40, 40)), "shape"),
        (np.zeros((40, 40, 2)), "shape"),
        (None, "a path"),
        (Image.new("RGB", (0, 0)), "shape"),
        (torch.empty(40, 40, device="meta"), "dense"),
        (torch.eye(40).to_sparse(), "dense"),
        ("photo\0.png", "path is invalid"),
    ],
)
def test_invalid_array_raises(source, cause):
    with pytest.raises(ImageError, match=cause):
        read_photo(source)


@pytest.mark.parametrize("convert", [bytes, bytearray, memoryview, io.BytesIO, gzip.compress])
def test_content_in_memory_is_decoded_repeatedly(convert):
    rgb = make_fundus_sample(0)[0]
    source = convert(encode_with_exif_rotation(rgb, "PNG"))
    assert np.array_equal(read_photo(source), rgb)
    assert np.array_equal(read_photo(source), rgb)


def test_unseekable_stream_is_read_to_its_end():
    rgb = make_fundus_sample(0)[0][:16, :16]
    reader, writer = os.pipe()
    os.write(writer, encode_image(rgb, "PNG"))
    os.close(writer)
    with open(reader, "rb", buffering=0) as file:
        assert np.array_equal(read_photo(file), rgb)


def test_invalid_file_object_raises(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 100)
    (path := tmp_path / "photo.png").write_bytes(bytes(101))
    with path.open("rb") as file, pytest.raises(ImageError, match=r"photo.png: .*exceeds"):
        read_photo(file)
    with pytest.raises(ImageError, match="must be open"):
        read_photo(file)
    with path.open() as file, pytest.raises(ImageError, match="binary mode"):
        read_photo(file)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "BMP"])
def test_truncated_pil_image_raises(image_format, tmp_path):
    (tmp_path / "bad").write_bytes(encode_image(make_fundus_sample(0)[0], image_format)[:1500])
    with Image.open(tmp_path / "bad") as image, pytest.raises(ImageError, match=r"bad: .*corrupt"):
        read_photo(image)


@pytest.mark.parametrize(
    ("attributes", "laterality", "microns_per_pixel"),
    [
        ({}, None, None),
        ({"ImageLaterality": "L", "PixelSpacing": [0.0065, 0.0065]}, "left", 6.5),
        ({"ImageLaterality": "", "Laterality": "R", "PixelSpacing": None}, "right", None),
        ({"ImageLaterality": "B", "Laterality": "R", "PixelSpacing": [0, 0]}, None, None),
        ({"PixelSpacing": [0.006, 0.007]}, None, None),
        ({"PixelSpacing": [1, 1]}, None, None),
        ({"PixelSpacing": 0.006}, None, None),
    ],
)
def test_dicom_laterality_and_scale(attributes, laterality, microns_per_pixel):
    image = decode_file(encode_dicom(make_fundus_sample(0)[0], **attributes))
    assert image.laterality == laterality
    assert image.microns_per_pixel == pytest.approx(microns_per_pixel)


def test_signed_dicom_is_shifted_to_its_unsigned_range():
    signed = np.arange(-2048, 2048, dtype=np.int16).reshape(64, 64)
    actual = decode_file(encode_dicom(signed, "MONOCHROME2", bits=12)).pixels
    assert np.array_equal(actual.ravel(), np.arange(4096))


def test_lossless_ycbcr_dicom_is_converted():
    rgb = make_fundus_sample(0)[0]
    ycbcr = np.array(Image.fromarray(rgb).convert("YCbCr"))
    dicom = encode_dicom(ycbcr, "YBR_FULL", imagecodecs.jpegls_encode(ycbcr), uid.JPEGLSLossless)
    assert np.abs(read_photo(dicom) - rgb.astype(int)).max() <= 3


def test_palette_dicom_has_colors_and_indices():
    rng = np.random.default_rng(0)
    indices, palette = rng.integers(256, size=(20, 30)), rng.integers(2**16, size=(256, 3))
    tables = {}
    for name, values in zip(("Red", "Green", "Blue"), palette.T, strict=True):
        tables[f"{name}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        tables[f"{name}PaletteColorLookupTableData"] = values.astype("<u2").tobytes()
    image = decode_file(encode_dicom(np.uint8(indices), "PALETTE COLOR", **tables))
    assert np.array_equal(image.pixels, palette[indices])
    assert np.array_equal(image.palette_indices, indices)


@pytest.mark.parametrize("image_format", ["JPEG", "TIFF"])
def test_cmyk_with_black_ink_matches_pillow(image_format):
    cmyk = Image.new("CMYK", (16, 16), (20, 120, 200, 90))
    cmyk.save(buffer := io.BytesIO(), image_format)
    assert np.abs(read_photo(buffer) - np.asarray(cmyk.convert("RGB"), int)).max() <= 2


def test_raw_file_is_refused_although_it_has_a_tiff_preview(tmp_path):
    (tmp_path / "photo.NEF").write_bytes(encode_tiff(make_fundus_sample(0)[0]))
    with pytest.raises(ImageError, match=r"photo\.NEF: camera raw"):
        read_photo(tmp_path / "photo.NEF")


def test_image_files_are_recognized_by_suffix_or_content(tmp_path):
    dicom = encode_dicom(make_fundus_sample(0)[0])
    files = {"IM0001": dicom, "a.ppm.gz": b"", "b.heic": b"", "DICOMDIR": dicom, "c.txt": b"text"}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    assert [name for name in files if is_image_file(tmp_path / name)] == list(files)[:3]


def test_resampling_overshoot_is_clipped():
    assert read_photo(np.array([[-0.1, 0.5], [0, 1]]))[..., 0].tolist() == [[0, 0.5], [0, 1]]
