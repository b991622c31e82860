"""Scoring methods on a data set, under a named protocol."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

from retina_nets.data.datasets import Split, VesselDataset, open_dataset, read_matching
from retina_nets.data.decoding import image_stem
from retina_nets.data.reading import fingerprint
from retina_nets.errors import DatasetError, ImageError
from retina_nets.evaluation.methods import Method, MethodLike, as_method
from retina_nets.evaluation.metrics import tally
from retina_nets.evaluation.report import Report, Scores
from retina_nets.extras import require
from retina_nets.files import PathLike, write_whole
from retina_nets.inference.pictures import as_png, error_map
from retina_nets.inference.predict import THRESHOLD
from retina_nets.records import check_range


def evaluate(
    model: MethodLike,
    data: PathLike | VesselDataset,
    *,
    compare: MethodLike | None = None,
    split: Split = "test",
    fov_masks: PathLike | None = None,
    whole_frame: bool = False,
    threshold: float = THRESHOLD,
    flips: bool = False,
    include_seen: bool = False,
    output: PathLike | None = None,
    progress: bool = False,
) -> Report:
    """Score a method at each photo's own resolution. Models run through `predict`.

    Args:
        model: A model, a name for `create_model`, a checkpoint folder, or a folder of predictions.
        data: A data set, or its folder.
        compare: A second method, for a paired comparison on the same images.
        split: Which images of a public set's folder to score.
        fov_masks: A folder of masks. They only select the pixels that count.
        whole_frame: Count the pixels outside the field of view too.
        threshold: The probability above which a pixel is vessel.
        flips: Passed to `predict`.
        include_seen: Score the photos that a model was trained on. By default they are left out.
        output: A folder for the report's files and for an error map of each image.
        progress: Show a progress bar.
    """
    require("evaluate")
    check_range("threshold", threshold, 0, 1)
    dataset = data if isinstance(data, VesselDataset) else open_dataset(data, split, fov_masks)
    methods = [as_method(m, dataset, flips) for m in (model, compare) if m is not None]
    scores, observer = [Scores(method.name) for method in methods], Scores("second observer")
    images, seen = [], []
    for index, files in enumerate(tqdm(dataset.files, unit="photo", disable=not progress)):
        photo, label, fov = dataset[index]
        known = fingerprint(photo)
        if any(known in method.seen_photos for method in methods):
            seen.append(files.photo.name)
            if not include_seen:
                continue
        images.append(files.photo.name)
        count = partial(tally, label=label, fov=fov, whole_frame=whole_frame)
        try:
            probabilities = [method.probability(index, photo) for method in methods]
        except ImageError as error:
            raise ImageError(f"While scoring {files.photo}: {error}") from None
        for counts, probability in zip(scores, probabilities, strict=True):
            counts.tallies.append(count(probability, threshold=threshold))
        if files.second_label is not None:
            second = read_matching(files.second_label, files.photo, photo)
            observer.tallies.append(count(second.astype(np.float32)))
        if output is not None:
            picture = as_png(error_map(probabilities[0] > threshold, label, fov | whole_frame))
            write_whole({Path(output, "errors", f"{image_stem(files.photo)}_errors.png"): picture})
    if not images:
        raise DatasetError(
            f"The model was trained on every photo in {dataset.root}. Score other photos, or pass "
            "include_seen (--include-seen) for a figure that says nothing about new ones."
        )
    among = f", {len(seen)} of them seen in training" if seen and include_seen else ""
    protocol = _protocol(dataset, methods, whole_frame, threshold)
    report = Report(
        dataset.name,
        f"{len(images)} {_images(dataset)}{among}; {protocol}",
        images,
        [] if include_seen else seen,
        scores[0],
        scores[1] if compare is not None else None,
        observer if observer.tallies else None,
    )
    if output is not None:
        report.save(output)
    return report


def _images(dataset: VesselDataset) -> str:
    splits = {"train": "training images", "test": "test images", "all": "images"}
    return "images" if type(dataset) is VesselDataset else splits[dataset.split]


def _protocol(
    dataset: VesselDataset, methods: Sequence[Method], whole_frame: bool, threshold: float
) -> str:
    masks = "found automatically" if dataset.files[0].fov is None else "from mask files"
    pixels = "whole frame" if whole_frame else f"inside the field of view ({masks})"
    passes = " and ".join(dict.fromkeys(method.passes for method in methods))
    return f"{pixels}, pooled, full resolution, first observer, threshold {threshold:g}, {passes}"
