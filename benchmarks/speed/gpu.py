"""The Triton kernels on a GPU, against torchvision's operator."""

from functools import partial

import torch

from benchmarks.speed.deform_conv import DIRECTIONS, SHAPES, compute_ratios, create_calls
from benchmarks.speed.networks import NETWORKS, create_training_step
from benchmarks.speed.timing import Call, compute_geometric_means, time_interleaved
from benchmarks.storage import Rows
from retina_nets.ops import use_backend

_QUEUED_CALL_COUNT = 5
_BATCH_MULTIPLIER = 16  # The CPU benchmark's batches do not fill a GPU.


def _run_queued(call: Call) -> None:
    """Synchronize once after several calls, so that launches overlap as in a network."""
    for _ in range(_QUEUED_CALL_COUNT):
        call()
    torch.cuda.synchronize()


def _time_on_gpu(calls: dict[str, Call]) -> dict[str, float]:
    times = time_interleaved({name: partial(_run_queued, call) for name, call in calls.items()}, 3)
    return {name: ms / _QUEUED_CALL_COUNT for name, ms in times.items()}


def _measure_peak_bytes(call: Call) -> int:
    torch.cuda.reset_peak_memory_stats()
    baseline = torch.cuda.memory_allocated()
    call()
    return torch.cuda.max_memory_allocated() - baseline


def _measure_shape(shape: tuple[int, ...], backward: bool, autocast: bool) -> dict[str, float]:
    with (
        use_backend("triton"),
        torch.autocast("cuda", torch.bfloat16, autocast, cache_enabled=False),
    ):
        with torch.device("cuda"):
            calls = create_calls((_BATCH_MULTIPLIER * shape[0], *shape[1:]), backward)
        ratios = compute_ratios(_time_on_gpu(calls))
        memory = _measure_peak_bytes(calls["contiguous"]) / _measure_peak_bytes(
            calls["torchvision"]
        )
    return ratios | {"memory": memory}


def measure_gpu() -> Rows:
    """Time the operator in float32 and under bfloat16 autocast, and a step of 64 patches."""
    rows = {
        f"{direction}, {precision}": compute_geometric_means(
            _measure_shape(shape, backward, precision == "bfloat16") for shape in SHAPES
        )
        for direction, backward in DIRECTIONS.items()
        for precision in ("float32", "bfloat16")
    }
    for name in NETWORKS:
        step = create_training_step(name, batch_size=64, device="cuda")
        times = _time_on_gpu(
            {backend: use_backend(backend)(step) for backend in ("auto", "triton")}
        )
        rows[f"step, {name}"] = {"ms": times["triton"], "speedup": times["auto"] / times["triton"]}
    return rows
