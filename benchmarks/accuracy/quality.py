"""The quality score against the true F1, and the rates at which the flag excludes test photos."""

from collections import defaultdict

import numpy as np

import retina_nets
from benchmarks.accuracy.degradations import degrade_sample, list_photos, reduce_sample
from benchmarks.accuracy.robustness import compute_f1
from benchmarks.accuracy.workspace import CAMERA_SETS, VESSEL_SETS, Workspace

_DEGRADED_COUNTS = dict.fromkeys(CAMERA_SETS, 2) | {"FIVES": 12}
_DIAGNOSES = {"N": "normal", "A": "macular degeneration", "D": "diabetic", "G": "glaucoma"}


def measure_estimate_error(workspace: Workspace, name: str) -> None:
    """Compare `estimated_f1` with the true F1 on test photos with each degradation."""
    model, errors = workspace.load_model(name), defaultdict(list)
    for original in list_photos(workspace, "test", _DEGRADED_COUNTS):
        for sample in (original, *degrade_sample(original)):
            result = retina_nets.predict(model, sample.photo)
            f1 = compute_f1(result.mask & sample.fov, sample.label & sample.fov)
            errors[sample.degradation].append(result.quality.estimated_f1 - f1)
    rows = {
        f"`{name}`, absolute error": {key: np.abs(errors[key]).mean() for key in errors},
        f"`{name}`, bias": {key: np.mean(errors[key]) for key in errors},
    }
    workspace.save_rows("quality", rows)


def measure_gradable_rates(workspace: Workspace, name: str, reduce: bool) -> None:
    """Count the gradable test photos of the vessel sets, and of each diagnosis in FIVES."""
    model, flags = workspace.load_model(name), defaultdict(list)
    for sample in list_photos(workspace, "test", dict.fromkeys(VESSEL_SETS)):
        photo = (reduce_sample(sample) if reduce else sample).photo
        is_gradable = retina_nets.predict(model, photo).quality.gradable
        group = _DIAGNOSES[sample.name[-1]] if sample.dataset == "FIVES" else "other sets"
        flags["all"].append(is_gradable)
        flags[group].append(is_gradable)
    row = {
        key: f"{sum(flags[key])} of {len(flags[key])}"
        for key in ("all", "other sets", *_DIAGNOSES.values())
    }
    workspace.save_rows("gradable", {f"`{name}`{', at most 1,024 pixels' * reduce}": row})
