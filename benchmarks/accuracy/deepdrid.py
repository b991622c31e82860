"""Repeatability between the two photos of an eye, the eye's side, and the grades of DeepDRiD."""

import csv
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

import retina_nets
from benchmarks.accuracy.workspace import Workspace
from benchmarks.storage import Rows
from retina_nets.measurement import FEATURE_NAMES

_EXCLUDED_FIELDS = "disc_center", "fovea_center", "eye", "zone_coverage"


class GradedPhoto(NamedTuple):
    """A photo, its patient and eye according to the file name, and its overall grade."""

    path: Path
    patient: int
    eye: str
    is_good: bool


class _Result(NamedTuple):
    photo: GradedPhoto
    quality: retina_nets.Quality
    measurements: retina_nets.Measurements


def list_graded_photos(workspace: Workspace, split: str, stride: int = 1) -> list[GradedPhoto]:
    """Return the photos of every `stride`-th patient of `training` or `validation`."""
    root = workspace.data / "DeepDRiD" / split
    with (root / "grades.csv").open(encoding="utf-8") as file:
        photos = [
            GradedPhoto(
                root / "images" / f"{row['image_id']}.jpg",
                int(row["patient_id"]),
                "left" if "_l" in row["image_id"] else "right",
                row["Overall quality"] == "1",
            )
            for row in csv.DictReader(file)
        ]
    patients = sorted({photo.patient for photo in photos})[::stride]
    return [photo for photo in photos if photo.patient in patients]


def compute_icc(ratings: np.ndarray) -> float:
    """Return ICC(2,1) of (subjects, raters): two-way random effects, absolute agreement."""
    subject_count, rater_count = ratings.shape
    subjects = rater_count * ratings.mean(1).var(ddof=1)
    raters = subject_count * ratings.mean(0).var(ddof=1)
    residuals = ratings - ratings.mean(1, keepdims=True) - ratings.mean(0) + ratings.mean()
    error = (residuals**2).sum() / ((subject_count - 1) * (rater_count - 1))
    total = subjects + (rater_count - 1) * error + rater_count * (raters - error) / subject_count
    return float((subjects - error) / total)


def _summarize_repeatability(results: Sequence[_Result]) -> Rows:
    by_eye = defaultdict(list)
    for result in results:
        by_eye[result.photo.patient, result.photo.eye].append(result.measurements)
    pairs = [pair for pair in by_eye.values() if len(pair) == 2]
    rows = {}
    for name in sorted(FEATURE_NAMES, key=lambda name: not name.startswith("temporal")):
        if name in _EXCLUDED_FIELDS:
            continue
        values = np.array([[getattr(photo, name) for photo in pair] for pair in pairs], float)
        if len(values := values[~np.isnan(values).any(1)]) > 2:
            variation = np.sqrt(np.mean(values.var(1, ddof=1) / values.mean(1) ** 2))
            rows[name] = {
                "eyes": f"{len(values)} of {len(pairs)}",
                "ICC": compute_icc(values),
                "CV, %": round(100 * float(variation), 1),
            }
    return rows


def _summarize_grades(results: Sequence[_Result]) -> Rows:
    rows: Rows = {}
    for name, grades in {"good": [True], "bad": [False], "all": [True, False]}.items():
        group = [result for result in results if result.photo.is_good in grades]
        rows[name] = {
            "photos": len(group),
            "gradable": sum(result.quality.gradable for result in group),
            "eye given": sum(result.measurements.eye is not None for result in group),
            "eye correct": sum(result.measurements.eye == result.photo.eye for result in group),
        }
    rows["all"]["AUC of estimated_f1"] = roc_auc_score(
        [result.photo.is_good for result in results],
        [result.quality.estimated_f1 for result in results],
    )
    return rows


def measure_deepdrid(workspace: Workspace) -> None:
    """Measure repeatability, eyes and quality with `dt_net.anatomy` on the validation patients."""
    model, results = workspace.load_model("dt_net.anatomy"), []
    for photo in list_graded_photos(workspace, "validation"):
        prediction = retina_nets.predict(model, photo.path)
        results.append(_Result(photo, prediction.quality, retina_nets.measure(prediction)))
    workspace.save_rows("repeatability", _summarize_repeatability(results))
    workspace.save_rows("deepdrid", _summarize_grades(results))
