"""The methods that can be scored: a network, a function, or a directory of predictions."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from retina_nets.checkpoints.local import CONFIG_FILENAME
from retina_nets.checkpoints.source import resolve_model_source
from retina_nets.data.arrays import ImageArray
from retina_nets.data.classes import VESSEL, match_class_names
from retina_nets.data.datasets import SampleReader, VesselDataset
from retina_nets.data.decoding import get_image_stem
from retina_nets.data.labels import LabelValues, get_mapped_classes, split_label
from retina_nets.data.pairing import get_pairing_key, match_files_by_stem
from retina_nets.errors import DatasetError, ImageError
from retina_nets.evaluation.predictions import (
    ClassPrediction,
    convert_prediction_array,
    interpret_prediction,
    read_prediction_file,
)
from retina_nets.inference.options import Options
from retina_nets.inference.predict import Prediction, segment_image
from retina_nets.inference.predictor import prepare_for_inference
from retina_nets.models import create_model, list_models
from retina_nets.utils.devices import resolve_device
from retina_nets.utils.files import PathLike
from retina_nets.utils.validation import validate_choice

type Method = nn.Module | PathLike | Callable[[ImageArray], Any]
type Predictions = dict[str, ClassPrediction]


@dataclass(frozen=True)
class PredictionSource:
    """A method whose `predict` maps a sample to predictions, by the data set's class names."""

    name: str
    predict: Callable[[SampleReader], Predictions]
    inference_mode: str
    seen_photos: Collection[str] = ()
    domain: str | None = None


def create_prediction_source(
    method: Method,
    dataset: VesselDataset,
    options: Options,
    device: str | None,
    prediction_values: LabelValues | None,
    stack: ExitStack,
) -> PredictionSource:
    """Prepare a method for `dataset`. `stack` keeps a network in eval mode until it closes."""
    if isinstance(method, nn.Module):
        return _create_network_source(method, dataset, options, stack)
    if callable(method):
        return _create_function_source(method, dataset.class_names, options.threshold)
    source = resolve_model_source(method, list_models(), pretrained=True)
    if source and source.directory and not (source.directory / CONFIG_FILENAME).exists():
        return _create_directory_source(
            source.directory, dataset, options.threshold, prediction_values
        )
    model = create_model(method, pretrained=True).to(resolve_device(device or "cpu"))
    return _create_network_source(model, dataset, options, stack)


def _create_network_source(
    network: nn.Module, dataset: VesselDataset, options: Options, stack: ExitStack
) -> PredictionSource:
    predictor = stack.enter_context(prepare_for_inference(network, options.flips))
    model = predictor.model
    names = match_class_names(model.class_names, dataset.class_names)

    def predict_sample(sample: SampleReader) -> Predictions:
        result = segment_image(
            predictor, sample.decoded_photo, options, name=str(sample.paths.photo)
        )
        return dict(zip(names, _convert_prediction(result).values(), strict=True))

    mode = "four flips" if options.flips else "one pass"
    seen_photos, domain = frozenset(model.seen_photos), model.preprocessing.domain
    return PredictionSource(model.name, predict_sample, mode, seen_photos, domain)


def _create_function_source(
    function: Callable[[ImageArray], Any], class_names: Sequence[str], threshold: float
) -> PredictionSource:
    function_name = getattr(function, "__name__", type(function).__name__)

    def predict_sample(sample: SampleReader) -> Predictions:
        output, name = function(sample.photo.copy()), f"{function_name}({sample.paths.photo.name})"
        if isinstance(output, Prediction):
            return _convert_prediction(output)
        if not isinstance(output, Mapping):
            is_stacked = tuple(getattr(output, "shape", ()))[:-2] == (len(class_names),)
            output = dict(zip(class_names, output if is_stacked else [output], strict=False))
        predictions = {}
        for class_name, array in output.items():
            validate_choice("class", class_name, class_names)
            image = convert_prediction_array(array, name)
            if image.pixels.shape != sample.photo.shape[:2]:
                raise ImageError(
                    f"{name} has shape {image.pixels.shape}, but the photo {sample.photo.shape[:2]}"
                )
            predictions[class_name] = interpret_prediction(image, name, threshold)
        return predictions

    return PredictionSource(function_name, predict_sample, "predictions from a function")


def _create_directory_source(
    directory: Path, dataset: VesselDataset, threshold: float, values: LabelValues | None
) -> PredictionSource:
    photos = [paths.photo for paths in dataset.files]
    files_by_class = _list_prediction_files(directory, dataset.class_names[: 1 if values else None])
    paths_by_class = {
        name: match_files_by_stem(photos, files, f"{name} prediction", class_name=name)
        for name, files in files_by_class.items()
    }
    for name in get_mapped_classes(values) if values else ():
        validate_choice("class", name, dataset.class_names)

    def predict_sample(sample: SampleReader) -> Predictions:
        predictions = {}
        for name, paths in paths_by_class.items():
            path = paths[sample.paths.photo]
            image = read_prediction_file(path)
            sample.check_size(path, image.apply_orientation(image.pixels).shape)
            if values:
                labels = split_label(image, str(path), values)
                return {name: ClassPrediction(label.mask, None) for name, label in labels.items()}
            predictions[name] = interpret_prediction(image, str(path), threshold)
        return predictions

    return PredictionSource(str(directory), predict_sample, "predictions from files")


def _list_prediction_files(directory: Path, class_names: Sequence[str]) -> dict[str, list[Path]]:
    """Assign files to classes by a subdirectory or a suffix. The rest is the default class."""

    def list_files(parent: Path) -> list[Path]:
        paths = sorted(parent.glob("[!.]*"))
        return [path for path in paths if get_image_stem(path) or path.suffix.lower() == ".npy"]

    files, default_class = (
        list_files(directory),
        VESSEL if VESSEL in class_names else class_names[0],
    )
    files_by_class = {}
    for name in class_names:
        named = [path for path in files if get_pairing_key(path, name) != get_pairing_key(path)]
        candidates = (
            list_files(directory / name) or named or (files if name == default_class else [])
        )
        # Where `retina-nets predict` wrote both, the probability is more informative than the mask.
        probabilities = [path for path in candidates if re.search(r"_probability(_|$)", path.stem)]
        if candidates:
            files_by_class[name] = probabilities or candidates
    if not files_by_class:
        raise DatasetError(f"{directory} contains neither predictions nor a checkpoint")
    return files_by_class


def _convert_prediction(result: Prediction) -> Predictions:
    return {
        name: ClassPrediction(mask, result.probabilities[name])
        for name, mask in result.masks.items()
    }
