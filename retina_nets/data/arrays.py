"""Type aliases for image data."""

__lazy_modules__ = ["PIL"]

import io
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from retina_nets.utils.files import PathLike

type ImageArray = NDArray[Any]
type Mask = NDArray[np.bool_]
type ImageFile = PathLike | bytes | bytearray | memoryview | io.Reader[bytes]
type ImageLike = ImageFile | Image.Image | ImageArray | torch.Tensor
