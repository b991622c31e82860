"""Decoding of image files. The content selects the decoder, and the file name is ignored."""

from retina_nets.data.decoding.content import get_source_name, hash_image_file
from retina_nets.data.decoding.formats import decode_file, get_image_stem, is_image_file
from retina_nets.data.decoding.image import DecodedImage, Laterality
from retina_nets.data.decoding.limits import check_pixel_count

__all__ = [
    "DecodedImage",
    "Laterality",
    "check_pixel_count",
    "decode_file",
    "get_image_stem",
    "get_source_name",
    "hash_image_file",
    "is_image_file",
]
