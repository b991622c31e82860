"""Device selection, and the platforms on which workers are forked."""

import sys

import torch

from retina_nets.errors import RetinaNetsError

# macOS offers `fork`, but its system frameworks start threads, and may crash the child process.
IS_FORK_SAFE = sys.platform == "linux"


def resolve_device(device: str | torch.device | None) -> torch.device:
    """Return `device`, or for None a CUDA device if there is one, and the CPU otherwise.

    Other accelerators, such as MPS, are untested, and are used only if `device` names them.

    Raises:
        RetinaNetsError: The name is invalid, or the device is not available.
    """
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if device is None:
        return torch.device("cuda" if accelerator and accelerator.type == "cuda" else "cpu")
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
