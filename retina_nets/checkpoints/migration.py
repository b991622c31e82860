"""Upgrades of `config.json` from earlier format versions."""

from typing import Any

from retina_nets.errors import CheckpointError

FORMAT_VERSION = 2


def migrate_config(values: dict[str, Any], version: object) -> dict[str, Any]:
    """Return the values of a configuration of format `version` in the current format."""
    if version == 1:
        return _migrate_from_version_1(values)
    if version != FORMAT_VERSION:
        raise CheckpointError(
            f"it has format version {version!r}, and this release reads versions up to "
            f"{FORMAT_VERSION}: upgrade retina-nets"
        )
    return values


def _migrate_from_version_1(values: dict[str, Any]) -> dict[str, Any]:
    """Version 2 adds `class_names` and `class_parents`. No names means the network's defaults."""
    return values | {"class_names": [], "class_parents": {}}
