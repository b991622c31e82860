"""Binary labels in any encoding, and labels with several classes."""

import io

import cv2
import numpy as np
import pytest
from PIL import Image
from support.encoding import encode_image
from support.synthetic import make_artery_vein_sample

from retina_nets import RetinaNetsError
from retina_nets.data.binary_labels import read_mask
from retina_nets.data.labels import split_label
from retina_nets.data.reading import load_image

INDICES = make_artery_vein_sample(0)[1]
LABEL = INDICES > 0
COLORS = np.uint8([[0, 0, 0], [255, 0, 0], [0, 0, 255]])


def encode_with_palette(indices, palette, image_format="PNG"):
    image, buffer = Image.fromarray(np.uint8(indices)), io.BytesIO()
    image.putpalette(np.uint8(palette).tobytes())
    image.save(buffer, image_format)
    return buffer.getvalue()


@pytest.fixture
def write_content(tmp_path):
    def write_file(content):
        (tmp_path / "label").write_bytes(content)
        return tmp_path / "label"

    return write_file


@pytest.mark.parametrize(
    "encode",
    [
        lambda x: encode_image(np.uint8(x), "PNG"),
        lambda x: encode_image(np.uint8(x + 1), "PNG"),
        lambda x: encode_image(x, "PNG"),
        lambda x: encode_image(x, "PPM"),
        lambda x: encode_image(x * np.uint16(65535), "PNG"),
        lambda x: encode_image(np.uint16(x), "TIFF"),
        lambda x: encode_image(np.float32(x), "TIFF"),
        lambda x: encode_image(x, "PNG", "RGBA"),
        lambda x: encode_image(x[..., None] * np.uint8([128, 0, 0]), "PNG"),
        lambda x: encode_image(x[..., None] * np.uint8([0, 0, 0, 255]), "PNG"),
        lambda x: encode_image(
            x[..., None] * np.uint8([0, 0, 0, 255]) + np.uint8([255, 255, 255, 0]), "PNG"
        ),
        lambda x: encode_image(x, "JPEG", "L", quality=90),
        lambda x: encode_image(x, "JPEG", "RGB", quality=75),
        lambda x: encode_image(x, "TIFF", compression="group4"),
        lambda x: encode_image(x, "GIF", "L"),
        lambda x: encode_with_palette(~x, [[255] * 3, [0] * 3], "GIF"),
        lambda x: encode_with_palette(~x, [[255] * 3, [0] * 3], "TIFF"),
    ],
)
def test_binary_encoding_marks_the_same_pixels(encode, write_content):
    assert np.array_equal(read_mask(write_content(encode(LABEL))), LABEL)


@pytest.mark.parametrize("scale", [0.5, 0.37, 0.25, 1.7, 2])
@pytest.mark.parametrize("method", [cv2.INTER_AREA, cv2.INTER_LINEAR, cv2.INTER_CUBIC])
def test_antialiased_label_is_binary(scale, method, reference_prediction):
    label = np.repeat(reference_prediction.mask, 2, 0).repeat(2, 1)[1:, 1:] * np.uint8(255)
    resized = cv2.resize(label, None, fx=scale, fy=scale, interpolation=method)
    assert np.array_equal(read_mask(resized), resized > 127)


@pytest.mark.parametrize(
    ("content", "values"),
    [
        (encode_image(INDICES, "PNG"), "0, 1, 2"),
        (encode_image(np.uint8([0, 1, 255])[INDICES], "PNG"), "0, 1, 255"),
        (encode_image(np.uint8([0, 128, 255])[INDICES], "PNG"), "0, 128, 255"),
        (encode_image(np.uint8([0, 200, 255])[INDICES], "PNG"), "0, 200, 255"),
        (encode_image(np.float32([0, 1, -1])[INDICES], "TIFF"), "-1.0, 0.0, 1.0"),
        (encode_image(COLORS[INDICES], "PNG"), r"\[0, 0, 0\], \[0, 0, 255\], \[255, 0, 0\]"),
        (encode_with_palette(INDICES, COLORS), "0, 1, 2"),
        (encode_image(COLORS[INDICES], "JPEG", quality=95), ""),
        (encode_image(np.uint8([0, 128, 255])[INDICES], "JPEG", quality=95), ""),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_several_classes_raise_and_list_the_values(content, values, write_content):
    with pytest.raises(RetinaNetsError, match=f"label: .*with the values {values}.*label_values"):
        read_mask(write_content(content))


@pytest.mark.parametrize(
    ("content", "artery_value", "other_value"),
    [
        (encode_image(INDICES, "PNG"), 1, 2),
        (encode_with_palette(INDICES, COLORS), 1, 2),
        (encode_image(COLORS[INDICES], "PNG"), [255, 0, 0], [0, 0, 255]),
    ],
    ids=["gray", "palette", "color"],
)
def test_mapping_splits_classes(content, artery_value, other_value, write_content):
    image = load_image(write_content(content))
    (label,) = split_label(
        image, "label", {"artery": [artery_value], "ignore": [other_value]}
    ).values()
    assert np.array_equal(label.mask, INDICES == 1)
    assert np.array_equal(label.valid, INDICES != 2)
    with pytest.raises(RetinaNetsError) as error:
        split_label(image, "label", {"artery": [artery_value]})
    assert f"does not list the values {other_value}." in str(error.value)
