"""The architectures that `create_model` and checkpoints can name."""

import re
from collections.abc import Callable

from retina_nets.errors import RetinaNetsError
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
        cls.architecture = name
        _architectures[name] = cls
        return cls

    return register_class


def list_models() -> list[str]:
    """Return the names of the registered architectures."""
    return sorted(_architectures)


def get_architecture(name: str) -> type[SegmentationModel]:
    """Return the class that is registered as `name`."""
    validate_choice("model", name, _architectures)
    return _architectures[name]
