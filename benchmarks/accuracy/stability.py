"""How much the measurements change when a photo is mirrored, blurred or compressed."""

from collections import defaultdict
from collections.abc import Callable

import cv2
import numpy as np

import retina_nets
from benchmarks.accuracy.workspace import Workspace
from benchmarks.storage import Rows
from retina_nets.data.arrays import ImageArray, ImageLike
from retina_nets.data.reading import read_photo

_FIELDS = "crae", "crve", "artery_width", "vein_width", "vessel_density"
_CHANGES: dict[str, Callable[[ImageArray], ImageLike]] = {
    "mirrored": lambda photo: photo[:, ::-1].copy(),
    "blurred": lambda photo: cv2.GaussianBlur(photo, (0, 0), len(photo) / 700),
    "compressed": lambda photo: cv2.imencode(
        ".jpg", photo[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 75]
    )[1].tobytes(),
}


def measure_stability(workspace: Workspace, name: str, stride: int) -> None:
    """Record each field's median and largest relative change, where both photos have a value."""
    model = workspace.load_model(name)
    files = [*workspace.open_dataset("HRF").files, *workspace.open_dataset("FIVES").files]
    differences = defaultdict[tuple[str, str], list[float]](list)
    for paths in files[::stride]:
        photo = read_photo(paths.photo)
        original = retina_nets.measure(retina_nets.predict(model, photo))
        for change_name, change in _CHANGES.items():
            changed = retina_nets.measure(retina_nets.predict(model, change(photo)))
            for field in _FIELDS:
                if (before := getattr(original, field)) and (after := getattr(changed, field)):
                    differences[field, change_name].append(100 * abs(after / before - 1))
    rows: Rows = {f"`{field}`": {} for field in _FIELDS}
    for (field, change_name), values in differences.items():
        cell = f"{np.median(values):.1f} / {max(values):.1f} ({len(values)})"
        rows[f"`{field}`"][change_name] = cell
    workspace.save_rows("stability", rows)
