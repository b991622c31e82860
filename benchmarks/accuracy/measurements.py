"""Measurements from photos, against the same measurements on published labels."""

import numpy as np
from scipy.ndimage import distance_transform_edt

import retina_nets
from benchmarks.accuracy.robustness import halve_photo
from benchmarks.accuracy.workspace import Workspace
from retina_nets.data.datasets import SampleReader

_SETS = "HRF_AV", "RITE", "GAVE"
_LENGTHS = "crae", "crve", "artery_width", "vein_width"
_FEATURES = (
    *_LENGTHS,
    "avr",
    "artery_tortuosity",
    "vein_tortuosity",
    "vessel_density",
    "fractal_dimension",
)


def _to_vector(measurements: retina_nets.Measurements, length_unit: float) -> np.ndarray:
    values = np.array([getattr(measurements, name) for name in _FEATURES], float)
    return values / [length_unit if name in _LENGTHS else 1 for name in _FEATURES]


def _measure_labels(
    sample: SampleReader, result: retina_nets.Prediction
) -> retina_nets.Measurements:
    """Crossings belong to both trees. The disc is the predicted one, as two sets label none."""
    labels = sample.labels
    trees = {name: labels[name].mask | ~labels[name].valid for name in ("artery", "vein")}
    return retina_nets.measure_masks(
        **trees, vessel=labels["vessel"].mask, optic_disc=result.masks["optic_disc"], fov=sample.fov
    )


def _measure_other_observer(
    sample: SampleReader, result: retina_nets.Prediction, vessel: np.ndarray
) -> retina_nets.Measurements:
    """Measure DRIVE's first label, with RITE's classes. RITE's vessels are nearly the second's."""
    artery, vein = (
        distance_transform_edt(~sample.labels[name].mask) for name in ("artery", "vein")
    )
    return retina_nets.measure_masks(
        artery=vessel & (artery < vein),
        vein=vessel & (artery >= vein),
        optic_disc=result.masks["optic_disc"],
        fov=sample.fov,
    )


def _compute_correlation(first: np.ndarray, second: np.ndarray) -> float | str:
    is_complete = ~np.isnan(first + second)
    if is_complete.sum() < 3:  # Two points always have a correlation of 1 or -1.
        return "too few"
    return float(np.corrcoef(first[is_complete], second[is_complete])[0, 1])


def measure_agreement(workspace: Workspace) -> None:
    """Correlate the two on the test splits, with each set centered on its means."""
    model = workspace.load_model("dt_net.anatomy")
    centered_pairs, halving_changes, class_accuracy = [], [], {}
    drive_labels = (sample.label for sample in workspace.open_dataset("DRIVE"))
    rite_triples = []
    for name in _SETS:
        pairs, is_class_correct = [], []
        for sample in map(SampleReader, workspace.open_dataset(name).files):
            result = retina_nets.predict(model, sample.photo)
            unit = float(np.sqrt(result.fov.sum()))
            predicted = _to_vector(retina_nets.measure(result), unit)
            pairs.append([predicted, _to_vector(_measure_labels(sample, result), unit)])
            artery, vein = sample.labels["artery"].mask, sample.labels["vein"].mask
            is_class_correct.append(
                (result.masks["artery"] == artery)[result.mask & (artery | vein)]
            )
            if name == "RITE":
                other = _measure_other_observer(sample, result, next(drive_labels))
                rite_triples.append([*pairs[-1], _to_vector(other, unit)])
            if name == "HRF_AV":
                halved = retina_nets.measure(retina_nets.predict(model, halve_photo(sample.photo)))
                halving_changes.append(np.abs(_to_vector(halved, unit / 2) / predicted - 1))
        values = np.where(np.isnan(pairs).any(1, keepdims=True), np.nan, pairs)
        centered_pairs.append(values - np.nanmean(values, axis=0))
        class_accuracy[name] = float(np.concatenate(is_class_correct).mean())
    rows = {}
    for feature, columns, (network, label, other_observer), changes in zip(
        _FEATURES,
        np.concatenate(centered_pairs).T,
        np.transpose(rite_triples),
        np.transpose(halving_changes),
        strict=True,
    ):
        rows[feature] = {
            "photos": int(np.isfinite(columns[0]).sum()),
            "Pearson r": _compute_correlation(*columns),
            "RITE alone": _compute_correlation(network, label),
            "RITE, another observer": _compute_correlation(other_observer, label),
            "halved, median change": float(np.nanmedian(changes)),
            "halved, largest change": float(np.nanmax(changes)),
        }
    workspace.save_rows("measurements", rows)
    workspace.save_rows(
        "class_accuracy", {"found vessel pixels in the right class": class_accuracy}
    )
