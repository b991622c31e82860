"""Type-checked construction of dataclasses from untrusted JSON or TOML values."""

import dataclasses
import math
import typing
from typing import Any, Literal

from retina_nets.errors import RetinaNetsError
from retina_nets.utils.validation import validate_choice


def parse_dataclass[T](cls: type[T], values: object, name: str) -> T:
    """Validate the keys and types of `values` against the fields of `cls`, and construct it."""
    if not isinstance(values, dict):
        raise RetinaNetsError(f"{name} must be a table of settings, not {values!r:.80}")
    field_types = typing.get_type_hints(cls)
    for key in values:
        validate_choice(f"{name} setting", key, field_types)
    try:
        return cls(**{key: _parse_value(field_types[key], values[key], key) for key in values})
    except TypeError as error:
        raise RetinaNetsError(f"{name} is incomplete: {error}") from error


def _parse_value(annotation: Any, value: Any, name: str) -> Any:
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if annotation is Any:
        return value
    if origin is typing.Union:
        return None if value is None else _parse_value(arguments[0], value, name)
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        return parse_dataclass(annotation, value, name)
    if origin is Literal:
        validate_choice(name, value, arguments)
        return value
    if origin is list and isinstance(value, list | tuple):
        return [_parse_value(arguments[0], item, name) for item in value]
    if origin is dict and isinstance(value, dict):
        return {key: _parse_value(arguments[1], value[key], f"{name}.{key}") for key in value}
    if origin is float and type(value) in (int, float) and math.isfinite(value):
        return float(value)
    if origin is float or type(value) is not origin:
        raise RetinaNetsError(f"{name} must be of type {origin.__name__}, not {value!r:.80}")
    return value
