"""Class names, and the hierarchy of classes."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from retina_nets.data.arrays import ImageArray
from retina_nets.errors import RetinaNetsError
from retina_nets.utils.validation import check_positive, validate_choice

VESSEL, ARTERY, VEIN, OPTIC_DISC = STANDARD_CLASSES = "vessel", "artery", "vein", "optic_disc"
VASCULAR_CLASSES = frozenset({VESSEL, ARTERY, VEIN})
_DEFAULT_PARENTS = {ARTERY: VESSEL, VEIN: VESSEL}


def get_default_class_names(class_count: int) -> list[str]:
    """Return `vessel` for a single class, and `class_0`, `class_1` and so on for several."""
    return [VESSEL] if class_count == 1 else [f"class_{index}" for index in range(class_count)]


def sort_class_names(names: Iterable[str]) -> list[str]:
    """Return the distinct names: the standard classes first, then the others alphabetically."""
    distinct = set(names)
    standard = [name for name in STANDARD_CLASSES if name in distinct]
    return standard + sorted(distinct.difference(standard))


def validate_class_names(names: Sequence[str]) -> None:
    """Raise unless `names` are distinct, and can be part of a file name."""
    if (
        isinstance(names, str)
        or not all(
            isinstance(name, str) and re.fullmatch(r"\w[\w -]{0,63}", name) for name in names
        )
        or not 0 < len(names) == len({name.casefold() for name in names})
    ):
        raise RetinaNetsError(
            f"class names must be a list of distinct names of letters, digits, spaces, '_' and "
            f"'-', not {names!r:.200}"
        )


def resolve_classes(
    classes: int | Sequence[str], parents: Mapping[str, str] | None = None
) -> tuple[list[str], dict[str, str]]:
    """Return validated class names and parents, from a class count or from names."""
    if not isinstance(classes, Sequence):
        check_positive(classes=classes)
        classes = get_default_class_names(classes)
    validate_class_names(classes)
    if parents is None:
        parents = {
            child: parent
            for child, parent in _DEFAULT_PARENTS.items()
            if child in classes and parent in classes
        }
    for child, parent in parents.items():
        validate_choice("class", child, classes)
        validate_choice(f"parent of {child!r}", parent, set(classes) - set(parents))
    return list(classes), dict(parents)


def find_class_sources(
    names: Sequence[str], trained_names: Sequence[str], trained_parents: Mapping[str, str]
) -> dict[int, int]:
    """Return the trained channel that computes each of `names`, by index, where there is one.

    Among equally many classes, a new name in the position of a removed one renames it. A child's
    output is conditional on its parent's, so it is omitted if the parent is removed.
    """
    sources = {}
    for index, name in enumerate(names):
        if name in trained_names:
            sources[index] = trained_names.index(name)
        elif len(names) == len(trained_names) and trained_names[index] not in names:
            sources[index] = index
    kept = {trained_names[source] for source in sources.values()}
    return {
        index: source
        for index, source in sources.items()
        if trained_parents.get(trained_names[source], trained_names[source]) in kept
    }


def group_by_parent(names: Sequence[str], parents: Mapping[str, str]) -> dict[int, list[int]]:
    """Return the channel indices of each parent's children, by the parent's channel index."""
    children: dict[int, list[int]] = {}
    for index, name in enumerate(names):
        if name in parents:
            children.setdefault(names.index(parents[name]), []).append(index)
    return children


def merge_vessel_maps(maps: Mapping[str, ImageArray]) -> ImageArray | None:
    """Return the `vessel` mask or probability, or else the maximum of `artery` and `vein`."""
    if VESSEL in maps:
        return maps[VESSEL]
    parts = [maps[name] for name in (ARTERY, VEIN) if name in maps]
    return np.maximum.reduce(parts) if parts else None


def match_class_names(model_names: Sequence[str], data_names: Sequence[str]) -> list[str]:
    """Return the data set's name for each channel of a model.

    Channels match by name. Channels that still have their default names match by position.

    Raises:
        RetinaNetsError: No channel has a label.
    """
    if set(model_names) & set(data_names):
        return list(model_names)
    is_unnamed = list(model_names) == get_default_class_names(len(model_names))
    if is_unnamed and len(model_names) == len(data_names) > 1:
        return list(data_names)
    raise RetinaNetsError(
        f"The model has the classes {list(model_names)}, but the data has labels for "
        f"{list(data_names)}. Name the model's classes with class_names or set_classes."
    )
