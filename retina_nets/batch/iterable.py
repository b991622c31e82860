"""`predict_batch`: predictions for an iterable of photos, without files."""

import copy
import io
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing

from torch import nn

from retina_nets.batch.segmenter import Segmenter
from retina_nets.data.arrays import ImageLike
from retina_nets.data.decoding import DecodedImage
from retina_nets.data.reading import load_image
from retina_nets.errors import ImageError, QualityWarning, RetinaNetsError
from retina_nets.inference.options import DEFAULT_THRESHOLD, Options
from retina_nets.inference.predict import Prediction
from retina_nets.inference.predictor import prepare_for_inference
from retina_nets.utils.threads import map_in_threads

type _Item = tuple[str, ImageLike | DecodedImage]


def predict_batch(
    model: nn.Module,
    photos: Iterable[ImageLike],
    *,
    fov: ImageLike | None = None,
    diameter: float | None = None,
    working_diameter: int | None = None,
    flips: bool = False,
    threshold: float = DEFAULT_THRESHOLD,
) -> Iterator[Prediction]:
    """Yield `predict(model, photo, ...)` for each photo, in order, computed on every core.

    `photos` may be endless: at most two photos per thread are read ahead. Until the iterator is
    exhausted or closed, the model is in eval mode, and torch's threads are divided among photos.

    Raises:
        ImageError: A photo cannot be used. The results before it have been yielded.
        RetinaNetsError: The model is untrained, or an argument is invalid.

    Example:
        >>> from retina_nets import create_model
        >>> results = predict_batch(create_model("dt_net.general"), ["examples/retina.jpg"])
        >>> [result.mask.shape for result in results]
        [(1411, 1411)]
    """
    shape = getattr(photos, "shape", ())  # A stack of photos has four axes, and a Series has one.
    is_single_photo = len(shape) in (2, 3) or isinstance(photos, str | bytes | io.IOBase)
    if is_single_photo or not isinstance(photos, Iterable):
        raise RetinaNetsError(f"photos must be an iterable of photos, not {photos!r:.60}")
    return _iterate_predictions(
        model, photos, Options(diameter, working_diameter, flips, threshold), fov
    )


def _iterate_predictions(
    model: nn.Module, photos: Iterable[ImageLike], options: Options, fov: ImageLike | None
) -> Iterator[Prediction]:
    with prepare_for_inference(model, options.flips) as predictor:
        segmenter = Segmenter(predictor, options, fov)

        def segment_item(item: _Item) -> tuple[str, Prediction]:
            name, photo = item
            with segmenter.segment_image(_load_photo(photo, name), name) as prediction:
                return name, prediction

        with closing(map_in_threads(segment_item, _detach_photos(photos))) as results:
            for name, prediction in results:
                if not prediction.quality.gradable:
                    message = f"{name} is not gradable: {prediction.quality.reason}"
                    warnings.warn(message, QualityWarning, stacklevel=2)
                yield prediction


def _detach_photos(photos: Iterable[ImageLike]) -> Iterator[_Item]:
    """Name each photo, and copy it if a generator could close or overwrite it after its yield."""
    for index, photo in enumerate(photos):
        name = str(photo) if isinstance(photo, str | os.PathLike) else f"photos[{index}]"
        is_immutable = isinstance(photo, str | os.PathLike | bytes)
        yield name, photo if is_immutable else copy.deepcopy(_load_photo(photo, name))


def _load_photo(photo: ImageLike | DecodedImage, name: str) -> DecodedImage:
    try:
        return load_image(photo)
    except ImageError as error:
        raise ImageError(f"{name}: {str(error).removeprefix(f'{name}: ')}") from error
