"""Device selection."""

import torch

from retina_nets.errors import RetinaNetsError


def resolve_device(device: str | torch.device | None) -> torch.device:
    """Return `device`, or for None the accelerator if there is one, and the CPU otherwise.

    Raises:
        RetinaNetsError: The name is invalid, or the device is not available.
    """
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if device is None:
        return accelerator or torch.device("cpu")
    try:
        resolved = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise RetinaNetsError(f"device={device!r} is not a device name such as cuda:0") from error
    if resolved.type == "cpu":
        return resolved
    is_present = accelerator is not None and accelerator.type == resolved.type
    device_count = torch.accelerator.device_count() if is_present else 0
    if (resolved.index or 0) >= device_count:
        raise RetinaNetsError(
            f"device={str(device)!r} is not available: torch finds {device_count} "
            f"{resolved.type} device(s)"
        )
    return resolved
