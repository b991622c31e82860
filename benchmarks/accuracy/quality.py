"""The quality flag against the true F1, and against DeepDRiD's grades."""

import csv

import numpy as np
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

import retina_nets
from benchmarks.accuracy.robustness import compute_f1
from benchmarks.accuracy.workspace import CAMERA_SETS, Workspace


def measure_quality(workspace: Workspace) -> None:
    """Assess the test photos of the vessel sets with `dt_net.general`."""
    model = workspace.load_model("dt_net")

    def assess_photos(*names: str) -> np.ndarray:
        rows = []
        for photo, label, fov in (
            sample for name in names for sample in workspace.open_dataset(name)
        ):
            result = retina_nets.predict(model, photo)
            rows.append(
                (
                    compute_f1(result.mask & fov, label & fov),
                    result.quality.estimated_f1,
                    result.quality.gradable,
                )
            )
        return np.array(rows).T

    f1, estimates, is_kept = assess_photos("FIVES")
    other_f1, other_estimates, is_other_kept = assess_photos(*CAMERA_SETS)
    groups = {
        "FIVES, F1 of 0.75 or more": (is_kept, estimates - f1, f1 >= 0.75),
        "FIVES, F1 below 0.6": (is_kept, estimates - f1, f1 < 0.6),
        "FIVES, all": (is_kept, estimates - f1, f1 >= 0),
        "the other four sets": (is_other_kept, other_estimates - other_f1, other_f1 >= 0),
    }
    rows = {
        name: {
            "photos": int(selection.sum()),
            "gradable": int(kept[selection].sum()),
            "mean error of estimated_f1": float(np.abs(errors[selection]).mean()),
        }
        for name, (kept, errors, selection) in groups.items()
    }
    rows["FIVES, all"]["Spearman with F1"] = float(spearmanr(f1, estimates).statistic)
    workspace.save_rows("quality", rows)


def measure_deepdrid(workspace: Workspace) -> None:
    """Compare `dt_net.anatomy` with the quality grades and the eyes of the validation split."""
    model, root = workspace.load_model("dt_net.anatomy"), workspace.data / "DeepDRiD" / "validation"
    grades, estimates, is_eye_correct = [], [], []
    with (root / "grades.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            result = retina_nets.predict(
                model, next((root / "images").glob(f"{row['image_id']}.*"))
            )
            grades.append(int(row["Overall quality"]))
            estimates.append(result.quality.estimated_f1)
            eye = retina_nets.measure_masks(
                optic_disc=result.masks["optic_disc"], fov=result.fov
            ).eye
            if eye and result.quality.gradable:
                is_eye_correct.append(f"_{eye[0]}" in row["image_id"])
    row = {
        "photos": len(grades),
        "AUC of estimated_f1 for the grade": float(roc_auc_score(grades, estimates)),
        "eye given": len(is_eye_correct),
        "eye correct": sum(is_eye_correct),
    }
    workspace.save_rows("deepdrid", {"DeepDRiD": row})
