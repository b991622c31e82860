"""Construction of a network from its name, with the weights that the name refers to."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from retina_nets.checkpoints.config import Config
from retina_nets.checkpoints.local import (
    CONFIG_FILENAME,
    WEIGHTS_FILENAME,
    list_bundled,
    read_config,
    read_weights,
)
from retina_nets.checkpoints.source import CheckpointSource, resolve_model_source
from retina_nets.errors import CheckpointError, RetinaNetsError
from retina_nets.models.adaptation import (
    StateDict,
    adapt_input_channels,
    replace_head,
    validate_state_dict,
)
from retina_nets.models.base import SegmentationModel
from retina_nets.models.registry import get_architecture, list_models
from retina_nets.utils.files import PathLike


def list_pretrained() -> list[str]:
    """Return the names of the bundled weights, as `architecture.tag`."""
    return list_bundled()


def create_model(
    name: PathLike,
    pretrained: bool | None = None,
    *,
    revision: str | None = None,
    token: str | None = None,
    cache_dir: PathLike | None = None,
    class_names: Sequence[str] | None = None,
    **arguments: Any,
) -> SegmentationModel:
    """Build a network.

    Args:
        name: `architecture`, `architecture.tag`, a checkpoint directory with or without the
            prefix `local-dir:`, or `hf-hub:owner/name` with an optional `@revision`.
        pretrained: By default, weights are loaded unless `name` is only an architecture. True
            loads that architecture's `general` weights.
        revision: A branch, tag or commit on the Hub.
        token: A Hub token, instead of the stored one.
        cache_dir: A Hub cache directory, instead of the default one.
        class_names: The names of the output channels. They imply `classes`.
        arguments: Passed to the architecture. Weights adapt to `in_channels`, and get a new head
            for another number of `classes`. They must match every other argument.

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
    if class_names is not None:
        arguments.setdefault("classes", len(class_names))
    source = resolve_model_source(name, list_models(), bool(pretrained), revision, token, cache_dir)
    if source is None:
        model = _construct_model(str(name), arguments)
    else:
        model = _load_checkpoint(source, arguments, load_weights=pretrained is not False)
    if class_names is not None and list(class_names) != model.class_names:
        model.set_classes(class_names)
    return model


def _construct_model(architecture: str, arguments: Mapping[str, Any]) -> SegmentationModel:
    try:
        return get_architecture(architecture)(**arguments)
    except TypeError as error:  # For example, an unknown keyword that `**kwargs` passed on.
        raise RetinaNetsError(f"Invalid arguments of {architecture}: {error}") from error


def _load_checkpoint(
    source: CheckpointSource, overrides: Mapping[str, Any], load_weights: bool
) -> SegmentationModel:
    config = read_config(source.fetch_file(CONFIG_FILENAME))
    state = read_weights(source.fetch_file(WEIGHTS_FILENAME))
    try:
        # A configuration can request any size, so compare the shapes before allocating memory.
        stored = _construct_without_memory(config, {})
        validate_state_dict(state, stored.state_dict())
        adapted = _adapt_inputs(state, config, stored, overrides) if load_weights else state
        model = _construct_from_config(config, overrides)
    except (ValueError, RuntimeError, OverflowError) as error:
        listing = ", ".join(f"{key}={value!r}" for key, value in overrides.items())
        context = f" (overridden arguments: {listing})" if overrides else ""
        raise CheckpointError(f"Cannot load {source.name}: {error}{context}") from error
    model.preprocessing = config.preprocessing
    if model.classes == stored.classes and config.class_names:
        model.set_classes(config.class_names, config.class_parents)
    if load_weights:
        model.load_state_dict(replace_head(adapted, model.state_dict()))
        model.arguments |= _get_stored_arguments(config) | dict(overrides)
        model.eval().seen_photos = list(config.seen_photos)
        if all(stored.arguments.get(key) == overrides[key] for key in overrides):
            model.load_provenance(source.name, config, state)
    return model


def _adapt_inputs(
    state: StateDict, config: Config, stored: SegmentationModel, overrides: Mapping[str, Any]
) -> StateDict:
    """Check the overrides that the weights must match, and adapt them to `in_channels`."""
    strict = {key: overrides[key] for key in overrides.keys() - {"in_channels", "classes"}}
    if strict:
        validate_state_dict(state, _construct_without_memory(config, strict).state_dict())
    if overrides.get("in_channels", stored.in_channels) == stored.in_channels:
        return state
    target = _construct_without_memory(config, strict | {"in_channels": overrides["in_channels"]})
    return adapt_input_channels(state, target.state_dict(), stored.in_channels, target.in_channels)


def _get_stored_arguments(config: Config) -> dict[str, Any]:
    """Omit the empty `args` and `kwargs` that format 1 stored for a variadic constructor."""
    return {
        key: value
        for key, value in config.arguments.items()
        if (key, value) not in (("args", []), ("kwargs", {}))
    }


def _construct_from_config(config: Config, overrides: Mapping[str, Any]) -> SegmentationModel:
    arguments = _get_stored_arguments(config) | dict(overrides)
    if arguments.get("encoder_weights"):  # The checkpoint includes the encoder's weights.
        arguments["encoder_weights"] = None
    return _construct_model(config.architecture, arguments)


def _construct_without_memory(config: Config, overrides: Mapping[str, Any]) -> SegmentationModel:
    with torch.device("meta"), _SkipInitialization():
        return _construct_from_config(config, overrides)


class _SkipInitialization(TorchFunctionMode):
    """Skips `torch.nn.init`, whose first call on a meta tensor imports sympy."""

    def __torch_function__(
        self, function: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if getattr(function, "__module__", None) == "torch.nn.init":
            return kwargs["tensor"]
        return function(*args, **kwargs or {})
