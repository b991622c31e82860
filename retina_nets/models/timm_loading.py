"""Creation of a timm feature extractor from an encoder's name."""

__lazy_modules__ = ["timm"]

import inspect
import json
from collections.abc import Mapping
from typing import Any

import timm
import torch
from torch import nn

from retina_nets.checkpoints.hub import HubCheckpoint
from retina_nets.checkpoints.local import CONFIG_FILENAME, WEIGHTS_FILENAME
from retina_nets.errors import RetinaNetsError
from retina_nets.utils.extras import require_extra
from retina_nets.utils.validation import validate_choice

_HUB_PREFIX = "hf-hub:"
_DYNAMIC_SIZE_ARGUMENTS = {"dynamic_img_size": True, "strict_img_size": False}


def resolve_encoder_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return `arguments` with a plain timm name as `encoder_name`, which loads without the Hub.

    smp's prefix `tu-` is removed. A Hub repository becomes the default of `encoder_weights`.
    """
    name = arguments.get("encoder_name")
    if not isinstance(name, str):
        return dict(arguments)
    name = name.removeprefix("tu-")
    if not name.startswith(_HUB_PREFIX):
        return {**arguments, "encoder_name": name}
    if (weights := arguments.get("encoder_weights", "imagenet")) not in (None, "imagenet"):
        raise RetinaNetsError(f"encoder_name={name!r} already names weights: omit {weights!r}")
    content = _open_repository(name).fetch_file(CONFIG_FILENAME).read_bytes()
    try:
        config = json.loads(content)
        architecture = config["architecture"]
    except (ValueError, TypeError, KeyError) as error:
        raise RetinaNetsError(f"encoder_name={name!r} is not a timm model") from error
    if config.get("model_args"):
        raise RetinaNetsError(
            f"encoder_name={name!r} modifies {architecture} with model_args={config['model_args']}"
        )
    return {**arguments, "encoder_name": architecture, "encoder_weights": weights and name}


def create_timm_features(
    name: str, weights: str | None, in_channels: int
) -> tuple[nn.Module, tuple[int, int] | None]:
    """Return timm's feature extractor, and its input size if it accepts only one."""
    require_extra("encoders")
    # timm would download or read whatever a name with a prefix such as `hf-hub:` points to.
    validate_choice("timm encoder", str(name).partition(".")[0], timm.list_models())
    options: dict[str, Any] = {}
    tagged_name = name
    if str(weights).startswith(_HUB_PREFIX):  # timm itself would fall back to a pickle file.
        path = _open_repository(str(weights)).fetch_file(WEIGHTS_FILENAME)
        options["pretrained_cfg_overlay"] = {"file": str(path), "custom_load": False}
    elif weights not in (None, "imagenet"):
        tagged_name = f"{name}.{weights}"
    if ":" in tagged_name:
        raise RetinaNetsError(f"encoder_name must be a plain timm name, not {tagged_name!r}")
    try:
        config = timm.models.get_pretrained_cfg(tagged_name)
        fixed_size = None
        if config and config.fixed_input_size:
            dynamic_arguments = _find_dynamic_size_arguments(tagged_name)
            options |= dynamic_arguments
            fixed_size = None if dynamic_arguments else config.input_size[1:]
        features = timm.create_model(
            tagged_name, weights is not None, features_only=True, in_chans=in_channels, **options
        )
    except (RuntimeError, AssertionError, AttributeError, TypeError) as error:
        raise RetinaNetsError(
            f"Cannot use encoder_name={name!r} with encoder_weights={weights!r}: {error}"
        ) from error
    return features, fixed_size


def _find_dynamic_size_arguments(name: str) -> dict[str, bool]:
    """Return the arguments with which a transformer accepts any input size, if it has such."""
    with torch.device("meta"):
        parameters = inspect.signature(type(timm.create_model(name))).parameters
    return {key: value for key, value in _DYNAMIC_SIZE_ARGUMENTS.items() if key in parameters}


def _open_repository(name: str) -> HubCheckpoint:
    return HubCheckpoint(name.removeprefix(_HUB_PREFIX), None, None, None)
