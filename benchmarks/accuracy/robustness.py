"""What to expect on another camera, and on a photo that was resized, mirrored or dimmed."""

from collections.abc import Callable

import cv2
import numpy as np

import retina_nets
from benchmarks.accuracy.ablations import create_recipe_length
from benchmarks.accuracy.workspace import CAMERA_SETS, Workspace
from retina_nets.data.arrays import ImageArray
from retina_nets.data.fov import find_fov
from retina_nets.training import Augmentation, Recipe, VesselLoss, load_recipe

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


# The `general` recipe of version 0.1: no FIVES, and a third of a photo's size as working size
_FOUR_SET_RECIPE = Recipe(
    second_observer=True,
    widen=["STARE", "CHASE_DB1", "HRF"],
    sampling_weights={"DRIVE": 2.0},
    loss=VesselLoss(dice=0.1),
    augmentation=Augmentation(
        upright=0.12, warp=0.5, scale=1.6, gain=1.3, colour=0.15, camera=0.17, lesions=0.3
    ),
)


def measure_unseen_cameras(workspace: Workspace, architecture: str, step_count: int) -> None:
    """Train without each set in turn, and score on that set's test split."""
    settings = {"batch_size": 4, "validation_share": 0} | create_recipe_length(step_count)
    recipes = {
        "four sets, a third of the size": (_FOUR_SET_RECIPE.replace(**settings), []),
        "general": (load_recipe("general").replace(**settings), ["FIVES"]),
    }
    for recipe_name, (recipe, extra_sets) in recipes.items():
        row = {}
        for left_out in CAMERA_SETS:
            names = [name for name in CAMERA_SETS if name != left_out] + extra_sets
            model, _ = workspace.train_model(architecture, names, recipe)
            metrics = retina_nets.evaluate(model, workspace.open_dataset(left_out)).metrics
            row[left_out] = {key: metrics[key] for key in ("f1", "cl_dice")}
        workspace.save_rows("unseen_cameras", {recipe_name: row})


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
