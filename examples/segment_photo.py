"""Segment one photo: python segment_photo.py [PHOTO]"""

import sys
from pathlib import Path

from PIL import Image

import retina_nets

photo = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("retina.jpg")
model = retina_nets.create_model("dt_net", pretrained=True)
result = retina_nets.predict(model, photo)

Image.fromarray(result.mask).save("mask.png")
Image.fromarray(retina_nets.overlay(photo, result.mask)).save("overlay.png")
print(f"Vessels cover {result.vessel_density:.1%} of the field of view.")
