"""Loading of a checkpoint into a new network, or into a user's module."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from retina_nets.checkpoints.config import Config
from retina_nets.checkpoints.local import (
    CONFIG_FILENAME,
    WEIGHTS_FILENAME,
    read_config,
    read_weights,
)
from retina_nets.checkpoints.source import CheckpointSource
from retina_nets.errors import CheckpointError
from retina_nets.models.adaptation import (
    StateDict,
    adapt_input_channels,
    replace_head,
    validate_state_dict,
)
from retina_nets.models.base import SegmentationModel
from retina_nets.models.construction import reconstruct_model, reconstruct_without_memory
from retina_nets.models.encoder_decoder import EncoderDecoder
from retina_nets.models.external import ExternalModel, to_segmentation_model
from retina_nets.models.registry import get_architecture


def load_model(
    source: CheckpointSource,
    config: Config,
    overrides: Mapping[str, Any],
    class_names: Sequence[str] | None,
    load_weights: bool,
) -> SegmentationModel:
    """Build the network of a checkpoint, with `overrides` of its arguments."""
    cls, arguments = get_architecture(config.architecture), _get_stored_arguments(config)
    state = read_weights(source.fetch_file(WEIGHTS_FILENAME))
    selects_classes = class_names is not None and load_weights and issubclass(cls, EncoderDecoder)
    if selects_classes:  # The stored head is loaded first, for `select_classes` to copy from.
        overrides = {key: value for key, value in overrides.items() if key != "classes"}
    try:
        # A configuration can request any size, so compare the shapes before allocating memory.
        stored = reconstruct_without_memory(cls, arguments)
        validate_state_dict(state, stored.state_dict())
        adapted = _adapt_inputs(state, stored, overrides) if load_weights else state
        model = reconstruct_model(cls, {**arguments, **overrides})
    except (ValueError, RuntimeError, OverflowError) as error:
        listing = ", ".join(f"{key}={value!r}" for key, value in overrides.items())
        context = f" (overridden arguments: {listing})" if overrides else ""
        raise CheckpointError(f"Cannot load {source.name}: {error}{context}") from error
    model.preprocessing = config.preprocessing
    if model.classes == stored.classes and config.class_names:
        model.set_classes(config.class_names, config.class_parents)
    if load_weights:
        model.load_state_dict(replace_head(adapted, model.state_dict()))
        model.arguments |= {**arguments, **overrides}
        model.eval().seen_photos = list(config.seen_photos)
        if all(stored.arguments.get(key) == overrides[key] for key in overrides):
            model.load_provenance(source.name, config, state)
    if class_names is not None and list(class_names) != model.class_names:
        if selects_classes and isinstance(model, EncoderDecoder):
            model.select_classes(class_names)
        else:
            model.set_classes(class_names)
    return model


def load_into_network(source: CheckpointSource, network: nn.Module) -> None:
    """Give `network` the weights and the metadata of a checkpoint, and put it in eval mode."""
    config = read_config(source.fetch_file(CONFIG_FILENAME))
    state = read_weights(source.fetch_file(WEIGHTS_FILENAME))
    model = to_segmentation_model(network)
    try:
        validate_state_dict(state, network.state_dict())
    except CheckpointError as error:
        raise CheckpointError(
            f"Cannot load {source.name} into this {type(network).__name__}: {error}"
        ) from error
    network.load_state_dict(state)
    model.eval().preprocessing, model.seen_photos = config.preprocessing, list(config.seen_photos)
    model.assign_classes(config.class_names or model.classes, config.class_parents)
    if model.compute_digest() == config.compute_digest(state):
        model.load_provenance(source.name, config, state)
    if isinstance(model, ExternalModel):
        model.export_metadata()


def _adapt_inputs(
    state: StateDict, stored: SegmentationModel, overrides: Mapping[str, Any]
) -> StateDict:
    """Check the overrides that the weights must match, and adapt them to `in_channels`."""

    def get_shapes(changes: Mapping[str, Any]) -> StateDict:
        return reconstruct_without_memory(
            type(stored), {**stored.arguments, **changes}
        ).state_dict()

    strict = {key: overrides[key] for key in overrides.keys() - {"in_channels", "classes"}}
    if strict:
        validate_state_dict(state, get_shapes(strict))
    in_channels = overrides.get("in_channels", stored.in_channels)
    if in_channels == stored.in_channels:
        return state
    expected = get_shapes(strict | {"in_channels": in_channels})
    return adapt_input_channels(state, expected, stored.in_channels, in_channels)


def _get_stored_arguments(config: Config) -> dict[str, Any]:
    """Omit the empty `args` and `kwargs` that format 1 stored for a variadic constructor."""
    return {
        key: value
        for key, value in config.arguments.items()
        if (key, value) not in (("args", []), ("kwargs", {}))
    }
