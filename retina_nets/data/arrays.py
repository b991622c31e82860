"""Type aliases for image data."""

__lazy_modules__ = ["PIL"]

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from retina_nets.utils.files import PathLike

type ImageArray = NDArray[Any]
type Mask = NDArray[np.bool_]
type ImageLike = PathLike | Image.Image | ImageArray | torch.Tensor
