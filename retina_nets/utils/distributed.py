"""The process group of `torchrun` or `accelerate launch`."""

import atexit
import os

import torch
from torch import distributed

from retina_nets.errors import RetinaNetsError
from retina_nets.utils.devices import resolve_device

_LAUNCH_VARIABLES = "RANK", "MASTER_ADDR", "MASTER_PORT"


class ProcessGroup:
    """The processes of a launch, or a single process.

    Args:
        device: The device to compute on. In a launch, only its type is used, and the index is
            the local rank.

    Raises:
        RetinaNetsError: The device is missing, or `WORLD_SIZE` is set without a launcher.
    """

    def __init__(self, device: str | torch.device | None = None) -> None:
        self.device = resolve_device(device)
        self.world_size, self.rank = int(os.environ.get("WORLD_SIZE", "1")), 0
        if self.world_size == 1:
            return
        if self.device.type != "cpu":
            self.device = resolve_device(f"{self.device.type}:{os.environ.get('LOCAL_RANK', '0')}")
            torch.accelerator.set_device_index(self.device)
        if not distributed.is_initialized():
            if missing := [name for name in _LAUNCH_VARIABLES if name not in os.environ]:
                raise RetinaNetsError(
                    f"WORLD_SIZE={self.world_size}, but no process group can be formed without "
                    f"{', '.join(missing)}. Start the processes with torchrun, or unset WORLD_SIZE."
                )
            distributed.init_process_group(distributed.get_default_backend_for_device(self.device))
            atexit.register(_destroy_process_group)
        self.rank = distributed.get_rank()

    def barrier(self) -> None:
        """Wait for all processes."""
        if self.world_size > 1:
            distributed.barrier()

    def compute_mean(self, tensor: torch.Tensor) -> torch.Tensor:
        """Return the mean of `tensor` over the processes."""
        if self.world_size == 1:
            return tensor
        tensor = tensor.to(self.device) / self.world_size
        distributed.all_reduce(tensor)
        return tensor

    def all_gather_text(self, text: str) -> list[str]:
        """Return each process's `text`. It is sent as bytes, as `all_gather_object` unpickles."""
        if self.world_size == 1:
            return [text]
        content = text.encode()
        length = torch.tensor(len(content) + 1, device=self.device)
        distributed.all_reduce(length, distributed.ReduceOp.MAX)
        padded = torch.frombuffer(bytearray(content.ljust(int(length), b"\0")), dtype=torch.uint8)
        rows = [torch.empty_like(padded, device=self.device) for _ in range(self.world_size)]
        distributed.all_gather(rows, padded.to(self.device))
        return [row.numpy(force=True).tobytes().rstrip(b"\0").decode() for row in rows]


def _destroy_process_group() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()
