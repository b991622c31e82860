"""The architectures that `create_model` and checkpoints can name."""

import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

from retina_nets.checkpoints.local import list_bundled
from retina_nets.errors import CheckpointError, RetinaNetsError
from retina_nets.models.base import SegmentationModel
from retina_nets.utils.validation import validate_choice

_architectures: dict[str, type[SegmentationModel]] = {}


def register_model[M: SegmentationModel](name: str) -> Callable[[type[M]], type[M]]:
    """Return a decorator that lets `create_model(name)` build a `SegmentationModel` subclass.

    Raises:
        RetinaNetsError: `name` is invalid, or is registered for another class.
    """
    if not isinstance(name, str) or not re.fullmatch(r"\w+", name):
        raise RetinaNetsError(f"A model name has only letters, digits and '_', not {name!r}.")

    def register_class(cls: type[M]) -> type[M]:
        if not (isinstance(cls, type) and issubclass(cls, SegmentationModel)):
            raise RetinaNetsError(f"{cls!r} must be a subclass of SegmentationModel")
        # A notebook cell that is run twice may replace its own class.
        if repr(_architectures.get(name, cls)) != repr(cls):
            raise RetinaNetsError(f"{name!r} is already registered for {_architectures[name]}.")
        cls.architecture, cls.is_registered = name, True
        _architectures[name] = cls
        return cls

    return register_class


def list_models(
    filter: str | Sequence[str] = "",
    *,
    pretrained: bool = False,
    exclude_filters: str | Sequence[str] = "",
) -> list[str]:
    """Return the names of the registered architectures.

    Args:
        filter: Shell-style wildcards, one of which a name must match.
        pretrained: List the bundled weights instead, as `architecture.tag`.
        exclude_filters: Wildcards that a name must not match.

    Example:
        >>> list_models("*dunet")
        ['dunet', 'ma_dunet']
    """
    return [
        name
        for name in (list_bundled() if pretrained else sorted(_architectures))
        if _match_wildcards(name, filter or "*") and not _match_wildcards(name, exclude_filters)
    ]


def get_architecture(name: str, checkpoint_name: str | None = None) -> type[SegmentationModel]:
    """Return the class that is registered as `name`. `checkpoint_name` is for the error."""
    if checkpoint_name and name not in _architectures:
        raise CheckpointError(
            f"Cannot load {checkpoint_name}: its architecture {name!r:.80} is not registered. "
            "Register it, or build the network and pass it to from_pretrained as network=."
        )
    validate_choice("model", name, _architectures)
    return _architectures[name]


def _match_wildcards(name: str, patterns: str | Sequence[str]) -> bool:
    """Return whether a pattern matches `name`, or its architecture if `name` has a tag."""
    return any(
        fnmatchcase(name, pattern) or fnmatchcase(name.partition(".")[0], pattern)
        for pattern in ([patterns] if isinstance(patterns, str) else patterns)
    )
