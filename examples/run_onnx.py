"""Run an exported network on a photo: python run_onnx.py MODEL.onnx [PHOTO]"""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator  # onnxruntime.InferenceSession is much faster.

from retina_nets.data.preprocessing import Preprocessing, frame_photo, normalize

network = onnx.load(sys.argv[1])
photo = sys.argv[2] if len(sys.argv) > 2 else Path(__file__).with_name("retina.jpg")
metadata = {entry.key: entry.value for entry in network.metadata_props}
preprocessing = Preprocessing(**json.loads(metadata["preprocessing"]))

crop = frame_photo(photo, preprocessing)
image = normalize(crop, preprocessing).transpose(2, 0, 1)[None]
(logits,) = ReferenceEvaluator(network).run(None, {"image": image})
mask = crop.restore(1 / (1 + np.exp(-logits[0, 0]))) > 0.5
print(f"{mask.sum()} vessel pixels")
