"""The trainer's `DataLoader`."""

import os
from collections.abc import Generator, Iterable

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from retina_nets.training.patches import create_patch
from retina_nets.training.sampler import STREAM_COUNT, PatchSampler
from retina_nets.utils.devices import IS_FORK_SAFE
from retina_nets.utils.threads import use_opencv_threads

type Batch = tuple[Tensor, ...]  # The arguments of `Objective.forward`


class _BatchDataset(Dataset[Batch]):
    """Maps (step, upright) to the batch of that step."""

    def __init__(self, sampler: PatchSampler) -> None:
        self.sampler = sampler

    def __getitem__(self, key: tuple[int, bool]) -> Batch:
        sampler, (step, upright) = self.sampler, key
        patches, second_views, correspondences = [], [], []
        for index in range(step * sampler.batch_size, (step + 1) * sampler.batch_size):
            patches.append(sampler.sample_patch(index, upright))
            if sampler.has_second_views:
                image, targets, correspondence = sampler.sample_second_view(index, upright)
                second_views.append((image, targets))
                correspondences.append(torch.from_numpy(correspondence))
        batch = create_patch(*map(np.stack, zip(*patches, *second_views, strict=True)))
        return (*batch, torch.stack(correspondences)) if correspondences else tuple(batch)


def choose_worker_count(device: torch.device) -> int:
    """Return a divisor of `STREAM_COUNT`, or 0 on the CPU, whose cores the network uses.

    It is also 0 where workers are spawned: each would copy the examples, and import the user's
    script again.
    """
    free_cores = (os.process_cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", "1")) - 1
    if device.type == "cpu" or free_cores < 1 or not IS_FORK_SAFE:
        return 0
    return max(n for n in range(1, min(free_cores, STREAM_COUNT) + 1) if STREAM_COUNT % n == 0)


def iterate_batches(
    sampler: PatchSampler,
    keys: Iterable[tuple[int, bool]],
    worker_count: int,
    device: torch.device,
) -> Generator[Batch]:
    """Yield the batch of each (step, upright) key on `device`, for any worker count."""
    loader = DataLoader(
        _BatchDataset(sampler),
        batch_size=None,
        sampler=keys,
        num_workers=worker_count,
        pin_memory=device.type == "cuda",
        multiprocessing_context=("fork" if IS_FORK_SAFE else "spawn") if worker_count else None,
        generator=torch.Generator(),  # Otherwise, starting would advance torch's global generator.
    )
    with use_opencv_threads(1):  # OpenCV's thread pool does not survive a fork.
        batches = iter(loader)
    for batch in batches:
        yield tuple(tensor.to(device, non_blocking=True) for tensor in batch)
