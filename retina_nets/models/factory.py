"""Construction of a network from its name, with the weights that the name refers to."""

import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, overload

import torch
from torch import nn

from retina_nets.checkpoints.local import CONFIG_FILENAME, list_bundled, read_config
from retina_nets.checkpoints.source import resolve_model_source
from retina_nets.data.classes import validate_class_names
from retina_nets.errors import RetinaNetsError
from retina_nets.layers.parameters import Device
from retina_nets.models.base import SegmentationModel
from retina_nets.models.construction import construct_model
from retina_nets.models.feature_extractor import FeatureExtractor
from retina_nets.models.loading import load_into_network, load_model
from retina_nets.models.registry import get_architecture, list_models
from retina_nets.models.timm_loading import resolve_encoder_arguments
from retina_nets.utils.devices import resolve_device
from retina_nets.utils.files import PathLike, expand_path

_TIMM_ARGUMENT_NAMES = {"in_chans": "in_channels", "num_classes": "classes"}


def list_pretrained() -> list[str]:
    """Return the names of the bundled weights, as `architecture.tag`."""
    return list_bundled()


@overload
def create_model(
    name: PathLike, pretrained: bool | None = None, *, features_only: Literal[True], **options: Any
) -> FeatureExtractor: ...
@overload
def create_model(
    name: PathLike, pretrained: bool | None = None, **options: Any
) -> SegmentationModel: ...
def create_model(
    name: PathLike,
    pretrained: bool | None = None,
    *,
    class_names: Sequence[str] | None = None,
    features_only: bool = False,
    out_indices: int | Sequence[int] | None = None,
    device: Device = None,
    dtype: torch.dtype | None = None,
    revision: str | None = None,
    token: str | None = None,
    cache_dir: PathLike | None = None,
    **arguments: Any,
) -> SegmentationModel | FeatureExtractor:
    """Build a network.

    Args:
        name: `architecture`, `architecture.tag`, a checkpoint directory with or without the
            prefix `local-dir:`, or `hf-hub:owner/name` with an optional `@revision`.
        pretrained: By default, weights are loaded unless `name` is only an architecture. True
            loads that architecture's `general` weights.
        class_names: The names of the output channels. They imply `classes`. A class that the
            weights have keeps its output, at any index.
        features_only: Return a `FeatureExtractor`, whose output is a list of encoder maps.
        out_indices: The levels of those maps, or as in timm the number of last levels.
        device: The device of the parameters.
        dtype: The dtype of the parameters.
        revision: A branch, tag or commit on the Hub.
        token: A Hub token, instead of the stored one.
        cache_dir: A Hub cache directory, instead of the default one.
        arguments: Passed to the architecture. Weights adapt to `in_channels` (timm's `in_chans`),
            and get a new head for another number of `classes` (`num_classes`). They must match
            every other argument. `encoder_name` may start with `tu-` or `hf-hub:`.

    Returns:
        The network. If weights were loaded, it is in eval mode.

    Raises:
        RetinaNetsError: The name or an argument is invalid.
        CheckpointError: The checkpoint cannot be read, or does not match the arguments.

    Example:
        >>> model = create_model("dt_net", pretrained=True, in_channels=1, classes=3)
        >>> model(torch.randn(1, 1, 64, 64)).shape
        torch.Size([1, 3, 64, 64])
    """
    if out_indices is not None and not features_only:
        raise RetinaNetsError(f"{out_indices=} requires features_only=True")
    if dtype is not None and not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
        raise RetinaNetsError(f"dtype must be a floating-point torch.dtype, not {dtype!r}")
    source = resolve_model_source(name, list_models(), bool(pretrained), revision, token, cache_dir)
    if source is None:
        cls = get_architecture(str(name))
        model = construct_model(cls, _translate_arguments(cls, arguments, class_names))
        if class_names is not None:
            model.set_classes(class_names)
    else:
        config = read_config(source.fetch_file(CONFIG_FILENAME))
        cls = get_architecture(config.architecture, source.name)
        overrides = _translate_arguments(cls, arguments, class_names)
        model = load_model(source, config, overrides, class_names, pretrained is not False)
    network = FeatureExtractor(model, out_indices) if features_only else model
    if device is None and dtype is None:
        return network
    return network.to(device=None if device is None else resolve_device(device), dtype=dtype)


@overload
def from_pretrained[M: nn.Module](name: PathLike, *, network: M, **options: Any) -> M: ...
@overload
def from_pretrained(name: PathLike, **options: Any) -> SegmentationModel: ...
def from_pretrained(
    name: PathLike, *, network: nn.Module | None = None, **options: Any
) -> nn.Module:
    """Load a checkpoint, as segmentation_models.pytorch's function of this name does.

    Args:
        name: A directory, `owner/name` on the Hub, or any name of weights that `create_model`
            takes.
        network: The module to load into, for the checkpoint of a third-party or unregistered
            network. It gets the weights, the preprocessing, the classes and the seen photos.
        options: Passed to `create_model`. With `network`, only `revision`, `token` and `cache_dir`.

    Returns:
        The network, in eval mode.

    Raises:
        CheckpointError: The checkpoint cannot be read, or does not match `network`.

    Example:
        >>> from_pretrained("dunet.drive").name
        'dunet.drive'
    """
    is_repo_id = isinstance(name, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+(@.+)?", name)
    if is_repo_id and not expand_path(name).exists():
        name = f"hf-hub:{name}"
    if network is None:
        model: nn.Module = create_model(name, True, **options)
        return model
    if unsupported := sorted(options.keys() - {"revision", "token", "cache_dir"}):
        raise RetinaNetsError(f"{unsupported} cannot be combined with network=")
    source = resolve_model_source(name, list_models(), True, **options)
    assert source is not None
    load_into_network(source, network)
    return network


def _translate_arguments(
    cls: type[SegmentationModel], arguments: Mapping[str, Any], class_names: Sequence[str] | None
) -> dict[str, Any]:
    """Return the arguments of `cls` from those in timm's or smp's spelling."""
    translated = resolve_encoder_arguments(arguments)
    parameters = inspect.signature(cls.__init__).parameters
    for timm_name, name in _TIMM_ARGUMENT_NAMES.items():
        if timm_name in translated and timm_name not in parameters:
            if name in translated:
                raise RetinaNetsError(
                    f"{timm_name}={translated[timm_name]!r} and {name}={translated[name]!r} are "
                    "the same argument: pass only one"
                )
            translated[name] = translated.pop(timm_name)
    if class_names is not None:
        validate_class_names(class_names)
        if (classes := translated.setdefault("classes", len(class_names))) != len(class_names):
            raise RetinaNetsError(f"class names {list(class_names)} do not match {classes=}")
    return translated
