"""The process group of `torchrun` or `accelerate launch`."""

__lazy_modules__ = ["accelerate"]

import os

import accelerate
import torch

from retina_nets.errors import RetinaNetsError
from retina_nets.utils.devices import resolve_device
from retina_nets.utils.extras import require_extra


class ProcessGroup:
    """The processes of a launch. A single process does not import accelerate.

    Args:
        device: The device to compute on. In a launch, only its type is used, and the index is
            the local rank.

    Raises:
        RetinaNetsError: The device is missing, or `WORLD_SIZE` is set but no group was formed.
    """

    def __init__(self, device: str | torch.device | None = None) -> None:
        self.device = resolve_device(device)
        self.world_size, self.rank = int(os.environ.get("WORLD_SIZE", "1")), 0
        if self.world_size == 1:
            return
        require_extra("train")
        if "MASTER_ADDR" in os.environ or torch.distributed.is_initialized():
            state = accelerate.PartialState(cpu=self.device.type == "cpu")
            self.rank, self.device = state.process_index, torch.device(state.device)
        if not torch.distributed.is_initialized():
            raise RetinaNetsError(
                f"WORLD_SIZE={self.world_size}, but no process group could be formed on "
                f"{self.device}. Start the processes with torchrun, or unset WORLD_SIZE."
            )

    def barrier(self) -> None:
        """Wait for all processes."""
        if self.world_size > 1:
            torch.distributed.barrier()

    def compute_mean(self, tensor: torch.Tensor) -> torch.Tensor:
        """Return the mean of `tensor` over the processes."""
        if self.world_size == 1:
            return tensor
        tensor = tensor.to(self.device) / self.world_size
        torch.distributed.all_reduce(tensor)
        return tensor

    def all_gather_text(self, text: str) -> list[str]:
        """Return each process's `text`. It is sent as bytes, as `all_gather_object` unpickles."""
        if self.world_size == 1:
            return [text]
        local_bytes = torch.tensor([[*text.encode(), 0]], dtype=torch.uint8, device=self.device)
        rows = accelerate.utils.gather(accelerate.utils.pad_across_processes(local_bytes, dim=1))
        return [bytes(row).rstrip(b"\0").decode() for row in rows.tolist()]
