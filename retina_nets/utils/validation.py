"""Argument validation. Every function raises `RetinaNetsError`."""

import difflib
import math
from collections.abc import Iterable, Sequence
from numbers import Integral, Real

from retina_nets.errors import RetinaNetsError


def validate_choice(label: str, value: object, choices: Iterable[str]) -> None:
    """Raise an error that suggests close matches, unless `value` is one of `choices`."""
    names = sorted(choices)
    if value in names:
        return
    by_lowercase = {name.lower(): name for name in names}
    matches = difflib.get_close_matches(str(value).lower(), by_lowercase)
    hint = f"Known: {', '.join(names[:30])}."
    if matches:
        hint = f"Did you mean {' or '.join(by_lowercase[match] for match in matches)}?"
    raise RetinaNetsError(f"Unknown {label} {value!r}. {hint}")


def check_range(name: str, value: object, minimum: float, maximum: float = math.inf) -> None:
    """Raise unless `value` is a number with `minimum <= value <= maximum`."""
    if not isinstance(value, Real) or not minimum <= float(value) <= maximum:
        bounds = f"at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
        raise RetinaNetsError(f"{name} must be {bounds}, not {value!r}")


def check_positive(**values: object) -> None:
    """Raise unless each value is a positive integer."""
    for name, value in values.items():
        if not _is_integer(value, minimum=1):
            raise RetinaNetsError(f"{name} must be a positive integer, not {value!r}")


def check_optional_positive(**values: object) -> None:
    """Raise unless each value is a positive integer or None."""
    check_positive(**{name: value for name, value in values.items() if value is not None})


def check_boolean(**values: object) -> None:
    """Raise unless each value equals True or False."""
    for name, value in values.items():
        if value not in (True, False):
            raise RetinaNetsError(f"{name} must be True or False, not {value!r}")


def check_integer_sequence(name: str, values: object, minimum: int) -> None:
    """Raise unless `values` is a sequence of integers that are at least `minimum`."""
    if not isinstance(values, Sequence) or not all(_is_integer(v, minimum) for v in values):
        raise RetinaNetsError(
            f"{name} must be a list of integers of at least {minimum}, not {values!r:.80}"
        )


def parse_pair(name: str, value: int | Sequence[int], minimum: int) -> tuple[int, int]:
    """Return one or two integers as a (height, width) pair."""
    pair = tuple(value) if isinstance(value, Sequence) else (value, value)
    if len(pair) != 2 or not (_is_integer(pair[0], minimum) and _is_integer(pair[1], minimum)):
        raise RetinaNetsError(
            f"{name} must be one or two integers of at least {minimum}, not {value!r}"
        )
    return pair[0], pair[1]


def _is_integer(value: object, minimum: int) -> bool:
    return isinstance(value, (int, Integral)) and not isinstance(value, bool) and value >= minimum  # type: ignore[operator]
