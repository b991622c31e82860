"""Encoders that write images in the forms that users have."""

import io
import struct
import zlib

import cv2
import numpy as np
import pydicom
import tifffile
from PIL import Image


def encode_image(pixels, image_format, mode=None, **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(buffer, image_format, **options)
    return buffer.getvalue()


def encode_16bit(rgb, suffix, factor):
    return cv2.imencode(suffix, rgb[..., ::-1] * np.uint16(factor))[1].tobytes()


def create_exif(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def encode_with_exif_rotation(rgb, image_format, **options):
    return encode_image(np.rot90(rgb, -1), image_format, exif=create_exif(8), **options)


def encode_tiff(*pages, **options):
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as writer:
        for page in pages:
            writer.write(page, **options)
    return buffer.getvalue()


def encode_dicom(pixels, photometric="RGB", frame=None, syntax=None, bits=8, **attributes):
    """`frame` replaces the pixel data by a stream that is compressed with `syntax`."""
    dataset, buffer = pydicom.Dataset(), io.BytesIO()
    dataset.SOPClassUID, dataset.SOPInstanceUID = pydicom.uid.SecondaryCaptureImageStorage, "1.2.3"
    dataset.set_pixel_data(pixels, photometric, bits)
    if frame is not None:
        dataset.PixelData = pydicom.encaps.encapsulate([frame])
    if syntax is not None:
        dataset.file_meta.TransferSyntaxUID = syntax
    dataset.update(attributes)
    pydicom.dcmwrite(buffer, dataset, enforce_file_format=True)
    return buffer.getvalue()


def make_png_with_declared_size(side):
    png = bytearray(encode_image(np.zeros((4, 4), np.uint8), "PNG"))
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    return bytes(png)


def make_jpeg_with_declared_size(rgb, side):
    jpeg = encode_image(rgb, "JPEG")
    start = jpeg.index(b"\xff\xc0") + 5
    return jpeg[:start] + struct.pack(">HH", side, side) + jpeg[start + 4 :]


def truncate_jpeg_scan(rgb):
    jpeg = encode_image(rgb, "JPEG", quality=95)
    return jpeg[: len(jpeg) // 2] + b"\xff\xd9"
