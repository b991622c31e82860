"""The trainer's `DataLoader`."""

import multiprocessing
import os
from collections.abc import Generator, Iterable

import torch
from torch.utils.data import DataLoader, Dataset

from retina_nets.training.patches import Patch, PatchDataset
from retina_nets.training.sampler import STREAM_COUNT, PatchSampler
from retina_nets.utils.threads import use_opencv_threads

# Forked workers share the examples' memory map, and do not import the user's script again.
_CAN_FORK = "fork" in multiprocessing.get_all_start_methods()


class _BatchDataset(Dataset[Patch]):
    """Maps (step, upright) to the batch of that step."""

    def __init__(self, sampler: PatchSampler, step_count: int) -> None:
        self.batch_size = sampler.batch_size
        self.patches = PatchDataset.from_sampler(sampler, step_count * self.batch_size)

    def __getitem__(self, key: tuple[int, bool]) -> Patch:
        step, upright = key
        indices = range(step * self.batch_size, (step + 1) * self.batch_size)
        images, labels, weights = zip(
            *(self.patches.get_patch(i, upright) for i in indices), strict=True
        )
        channels_last = torch.stack([image.movedim(0, 2) for image in images]).movedim(3, 1)
        return Patch(channels_last, torch.stack(labels), torch.stack(weights))


def choose_worker_count(device: torch.device) -> int:
    """Return 0 on the CPU, whose cores the network uses, and else a divisor of `STREAM_COUNT`."""
    free_cores = (os.process_cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", "1")) - 1
    if device.type == "cpu" or free_cores < 1 or not _CAN_FORK:
        return 0
    return max(n for n in range(1, min(free_cores, STREAM_COUNT) + 1) if STREAM_COUNT % n == 0)


def iterate_batches(
    sampler: PatchSampler,
    step_count: int,
    keys: Iterable[tuple[int, bool]],
    worker_count: int,
    device: torch.device,
) -> Generator[Patch]:
    """Yield the batch of each (step, upright) key on `device`, for any worker count."""
    loader = DataLoader(
        _BatchDataset(sampler, step_count),
        batch_size=None,
        sampler=keys,
        num_workers=worker_count,
        pin_memory=device.type == "cuda",
        multiprocessing_context="fork" if worker_count and _CAN_FORK else None,
        generator=torch.Generator(),  # Otherwise, starting would advance torch's global generator.
    )
    with use_opencv_threads(1):  # OpenCV's thread pool does not survive a fork.
        batches = iter(loader)
    for batch in batches:
        yield Patch(*(tensor.to(device, non_blocking=True) for tensor in batch))
