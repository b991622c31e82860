"""Recording of a network's constructor arguments, from which a checkpoint rebuilds it."""

import copy
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from retina_nets.errors import RetinaNetsError
from retina_nets.utils.validation import validate_choice


def bind_arguments(cls: type, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments of `cls(*args, **kwargs)` by keyword, including the defaults."""
    signature = inspect.signature(cls.__init__)  # type: ignore[misc]
    if all(p.kind is not p.VAR_KEYWORD for p in signature.parameters.values()):
        for name in kwargs:
            validate_choice(f"argument of {cls.__name__}", name, list(signature.parameters)[1:])
    try:
        bound = signature.bind_partial(None, *args, **kwargs)
    except TypeError as error:
        raise RetinaNetsError(f"Invalid arguments of {cls.__name__}: {error}") from None
    bound.apply_defaults()
    arguments: dict[str, Any] = {}
    for name, value in list(bound.arguments.items())[1:]:
        kind = signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_KEYWORD:
            arguments |= value
        elif kind is not inspect.Parameter.VAR_POSITIONAL:
            arguments[name] = value
        else:  # `*args` are passed on to the base class, which names them.
            arguments |= zip(_get_inherited_argument_names(cls), value, strict=False)
    return copy.deepcopy(arguments)


def _get_inherited_argument_names(cls: type) -> list[str]:
    """Return the parameter names of the nearest base class constructor without `*args`."""
    for base in cls.__mro__:
        parameters = inspect.signature(base.__init__).parameters  # type: ignore[misc]
        if all(p.kind is not p.VAR_POSITIONAL for p in parameters.values()):
            return list(parameters)[1:]
    return []
