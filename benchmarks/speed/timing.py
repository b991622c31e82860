"""Interleaved timing, so that a noisy machine slows all candidates alike."""

__lazy_modules__ = ["segmentation_models_pytorch"]

import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from functools import cache

import cv2
import segmentation_models_pytorch as smp
import torch

type Call = Callable[[], object]

_MIN_SECONDS_PER_ROUND = 0.03


def time_interleaved(calls: Mapping[str, Call], round_count: int = 5) -> dict[str, float]:
    """Return each call's median milliseconds, after one warm-up round."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(round_count + 1):
        for name, call in calls.items():
            durations: list[float] = []
            while sum(durations) < _MIN_SECONDS_PER_ROUND:
                start = time.perf_counter()
                call()
                durations.append(time.perf_counter() - start)
            times[name].append(1000 * statistics.median(durations))
    return {name: statistics.median(values[1:]) for name, values in times.items()}


@cache
def create_baseline() -> Call:
    """Return one forward pass of segmentation_models.pytorch's ResNet-34 U-Net at 512x512."""
    network, x = smp.Unet("resnet34", encoder_weights=None).eval(), torch.randn(1, 3, 512, 512)
    return torch.no_grad()(lambda: network(x))


def time_against_baseline(
    calls: Mapping[str, Call], round_count: int = 5
) -> dict[str, dict[str, float]]:
    """Return each call's milliseconds, and their ratio to the baseline's."""
    times = time_interleaved({"baseline": create_baseline(), **calls}, round_count)
    return {name: {"ms": ms, "relative time": ms / times["baseline"]} for name, ms in times.items()}


def run_on_threads(thread_count: int, call: Call) -> None:
    """Run `call` with `thread_count` threads in torch and OpenCV."""
    torch.set_num_threads(thread_count)
    cv2.setNumThreads(thread_count)
    call()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)


def compute_geometric_means(rows: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Return the geometric mean of each column."""
    rows = list(rows)
    return {key: statistics.geometric_mean(row[key] for row in rows) for key in rows[0]}


def to_channels_last(x: torch.Tensor) -> torch.Tensor:
    """Return a 4-dimensional tensor in the channels-last format, and any other unchanged."""
    return x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x


def create_call(
    function: Callable[..., torch.Tensor], tensors: Iterable[torch.Tensor], backward: bool
) -> Call:
    """Return a call of `function`, which also computes all gradients if `backward`."""
    inputs = [tensor.detach().requires_grad_(backward) for tensor in tensors]
    if not backward:
        return lambda: function(*inputs)
    grad_output = torch.randn_like(function(*inputs))
    return lambda: torch.autograd.grad(function(*inputs), inputs, grad_output)
