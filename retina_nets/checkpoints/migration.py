"""Upgrades of `config.json` from earlier format versions."""

from typing import Any

from retina_nets.errors import CheckpointError

FORMAT_VERSION = 3


def migrate_config(values: dict[str, Any], version: object) -> dict[str, Any]:
    """Return the values of a configuration of format `version` in the current format.

    Each version has only added fields, whose defaults describe the earlier checkpoints:

    - Version 2: `class_names` and `class_parents`. No names means the network's defaults.
    - Version 3: `quality_calibration`, the preprocessing's `domain` and `remove_glare`, and a run's
      `loss` and `model_labelled_classes`.
    """
    if version not in range(1, FORMAT_VERSION + 1):
        raise CheckpointError(
            f"it has format version {version!r}, and this release reads versions up to "
            f"{FORMAT_VERSION}: upgrade retina-nets"
        )
    return values
