"""What to expect on another camera, and on a photo that was resized, mirrored or dimmed."""

from collections.abc import Callable

import cv2
import numpy as np

import retina_nets
from benchmarks.accuracy.ablations import RECORDED_ADAMW_MULTIPLIER, create_recipe_length
from benchmarks.accuracy.workspace import CAMERA_SETS, VESSEL_SETS, Workspace
from retina_nets.data.arrays import ImageArray
from retina_nets.data.fov import find_fov
from retina_nets.training import load_recipe

type Transform = Callable[[ImageArray], ImageArray]

_SAMPLE_COUNT = 5
# Each change to a photo, and its inverse for a probability
_CHANGES: dict[str, tuple[Transform, Transform]] = {
    "unchanged": (np.asarray, np.asarray),
    "wide margins": (
        lambda photo: np.pad(photo, [(200, 200), (500, 500), (0, 0)]),
        lambda probability: probability[200:-200, 500:-500],
    ),
    "mirrored": (np.fliplr, np.fliplr),
    "half as bright": (lambda photo: photo // 2, np.asarray),
    "green only": (lambda photo: photo[..., 1], np.asarray),
}
# The bundled `general` weights were trained with these settings in place of the recipe's.
_RECORDED_SETTINGS = {
    "adamw_multiplier": RECORDED_ADAMW_MULTIPLIER,
    "consistency": 0,
    "widen": ["STARE"],
    "augmentation": {"upright": 0.25},
}


def measure_unseen_cameras(workspace: Workspace, architecture: str, step_count: int) -> None:
    """Train without each set in turn, and score on that set's test split."""
    recipe = load_recipe("general").replace(
        batch_size=4, validation_share=0, **_RECORDED_SETTINGS, **create_recipe_length(step_count)
    )
    row = {}
    for left_out in CAMERA_SETS:
        names = [name for name in VESSEL_SETS if name != left_out]
        model, _ = workspace.train_model(architecture, names, recipe)
        metrics = retina_nets.evaluate(model, workspace.open_dataset(left_out)).metrics
        row[left_out] = {key: metrics[key] for key in ("f1", "cl_dice")}
    workspace.save_rows("unseen_cameras", {architecture: row})


def measure_changed_photos(workspace: Workspace) -> None:
    """Score `dt_net.general` on changed copies of each set's first test photos."""
    model = workspace.load_model("dt_net")
    for name in CAMERA_SETS:
        samples = list(workspace.open_dataset(name)[:_SAMPLE_COUNT])
        labels = np.concatenate([sample.label[sample.fov] for sample in samples])
        row = {}
        for change_name, (change, invert) in _CHANGES.items():
            masks = np.concatenate(
                [invert(retina_nets.predict(model, change(s.photo)).mask)[s.fov] for s in samples]
            )
            row[change_name] = compute_f1(masks, labels)
        pairs = ((find_fov(s.photo).mask, s.fov) for s in workspace.open_dataset(name, "all"))
        row["lowest field-of-view IoU"] = float(
            min((a & b).sum() / (a | b).sum() for a, b in pairs)
        )
        workspace.save_rows("changed_photos", {name: row})


def compute_f1(mask: ImageArray, label: ImageArray) -> float:
    """Return the F1 of two boolean arrays."""
    return float(
        2 * np.count_nonzero(mask & label) / (np.count_nonzero(mask) + np.count_nonzero(label))
    )


def halve_photo(photo: ImageArray) -> ImageArray:
    """Return `photo` at half its width and height."""
    return cv2.resize(photo, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
