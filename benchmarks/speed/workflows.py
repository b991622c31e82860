"""The calls for transfer learning, own loops and several classes, against the plain ones."""

import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

import retina_nets
from benchmarks.speed.networks import create_training_step
from benchmarks.speed.photos import write_photo
from benchmarks.speed.timing import Call, time_interleaved
from benchmarks.storage import Rows

_SIZES = {"small": ("565x584.tif", 96), "large": ("3504x2336.jpg", 512)}
_CLASS_NAMES = "vessel", "artery", "vein"


def _create_model(class_count: int) -> retina_nets.SegmentationModel:
    """Return the default weights, with their vessel output repeated for each class."""
    model = retina_nets.create_model("dt_net", pretrained=True)
    state = model.state_dict()
    model.reset_head(_CLASS_NAMES[:class_count])
    for name, tensor in model.state_dict().items():
        if name.startswith("heads."):
            tensor.copy_(state[name])
    return model


def _create_photo_pairs(directory: Path, filename: str) -> dict[str, tuple[Call, Call]]:
    for name in ("images", "labels", "predictions"):
        (directory / name).mkdir()
    photo = write_photo(directory / "images", filename)
    model, three_classes = _create_model(1), _create_model(3)
    probability = retina_nets.predict(model, photo).probability
    Image.fromarray(probability > 0.5).save(directory / "labels" / f"{photo.stem}.png")
    np.save(directory / "predictions" / f"{photo.stem}.npy", probability)
    gray = retina_nets.create_model("dt_net", pretrained=True, in_channels=1)
    predict, evaluate = partial(retina_nets.predict, model, photo), retina_nets.evaluate
    return {
        "predict, in_channels=1": (partial(retina_nets.predict, gray, photo), predict),
        "predict, three classes": (partial(retina_nets.predict, three_classes, photo), predict),
        "preprocess": (
            partial(retina_nets.preprocess, model, photo),
            partial(retina_nets.create_transform(model), photo),
        ),
        "evaluate, function": (
            partial(evaluate, lambda rgb: retina_nets.predict(model, rgb).probability, directory),
            partial(evaluate, model, directory),
        ),
        "evaluate, .npy": (
            partial(evaluate, directory / "predictions", directory),
            partial(evaluate, model, directory),
        ),
    }


def _create_tensor_pairs(size: int) -> dict[str, tuple[Call, Call]]:
    model, x = retina_nets.create_model("dt_net"), torch.randn(1, 3, size, size)
    features = torch.randn(1, 32, size, size)
    converted = retina_nets.convert_to_deformable(nn.Sequential(nn.Conv2d(32, 32, 3, padding=1)))
    return {
        "forward_features": (partial(model.forward_features, x), partial(model, x)),
        "convert_to_deformable": (
            partial(converted, features),
            partial(retina_nets.ModulatedDeformConv(32), features),
        ),
        "training step, three classes": (
            create_training_step("dt_net", size // 32, classes=3),
            create_training_step("dt_net", size // 32),
        ),
    }


def measure_workflows() -> Rows:
    """Return each call's time relative to its plain, single-class counterpart."""
    warnings.simplefilter("ignore", retina_nets.QualityWarning)
    rows: Rows = {}
    for size_name, (filename, size) in _SIZES.items():
        with tempfile.TemporaryDirectory() as directory:
            pairs = _create_photo_pairs(Path(directory), filename) | _create_tensor_pairs(size)
            for name, (call, baseline) in pairs.items():
                times = time_interleaved({"call": call, "baseline": baseline}, 3)
                rows.setdefault(name, {})[size_name] = times["call"] / times["baseline"]
    return rows
