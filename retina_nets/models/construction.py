"""Construction of a network from recorded arguments, and comparison of two networks' structure."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from retina_nets.errors import RetinaNetsError


def construct_model[M: nn.Module](cls: type[M], arguments: Mapping[str, Any]) -> M:
    """Return `cls(**arguments)`, with a `RetinaNetsError` for invalid arguments."""
    try:
        return cls(**arguments)
    except TypeError as error:  # For example, an unknown keyword that `**kwargs` passed on.
        raise RetinaNetsError(f"Invalid arguments of {cls.__name__}: {error}") from error


def reconstruct_model[M: nn.Module](cls: type[M], arguments: Mapping[str, Any]) -> M:
    """Construct a network whose weights will be loaded, so without downloading an encoder's."""
    if arguments.get("encoder_weights"):
        arguments = {**arguments, "encoder_weights": None}
    return construct_model(cls, arguments)


def reconstruct_without_memory[M: nn.Module](cls: type[M], arguments: Mapping[str, Any]) -> M:
    """Return `reconstruct_model` on the meta device."""
    with torch.device("meta"), _SkipInitialization():
        return reconstruct_model(cls, arguments)


def find_structural_difference(actual: nn.Module, expected: nn.Module) -> str | None:
    """Describe the first module or tensor in which two networks differ, apart from its values."""
    actual_parts, expected_parts = _describe_parts(actual), _describe_parts(expected)
    for path in itertools.chain(actual_parts, expected_parts):
        found, original = actual_parts.get(path, "absent"), expected_parts.get(path, "absent")
        if found != original:
            return f"{path!r} is {found}, but was {original}"
    return None


def _describe_parts(network: nn.Module) -> dict[str, str]:
    modules = network.named_modules(remove_duplicate=False)
    parts = {path: _describe_module(module) for path, module in modules}
    return parts | {key: str(tuple(value.shape)) for key, value in network.state_dict().items()}


def _describe_module(module: nn.Module) -> str:
    """Return a module's class and the settings that affect its output in eval mode."""
    if isinstance(module, nn.BatchNorm2d | nn.SyncBatchNorm):
        return f"BatchNorm(eps={module.eps})"
    settings = (
        "" if isinstance(module, nn.Dropout | nn.Dropout2d | nn.ReLU) else module.extra_repr()
    )
    return f"{type(module).__name__}({settings})"


class _SkipInitialization(TorchFunctionMode):
    """Skips `torch.nn.init`, whose first call on a meta tensor imports sympy."""

    def __torch_function__(
        self, function: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if getattr(function, "__module__", None) == "torch.nn.init":
            return kwargs["tensor"]
        return function(*args, **kwargs or {})
