"""The CPU kernels against torch's own operators, and the layers against `nn.Conv2d`."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from benchmarks.speed.deform_conv import DIRECTIONS
from benchmarks.speed.timing import create_call, time_interleaved, to_channels_last
from benchmarks.storage import Rows
from retina_nets import layers
from retina_nets.ops import attention, conv, gating, layout, resample, use_backend

_SHAPE = 4, 32, 96, 96


def _apply_attention(queries: Tensor, keys: Tensor, values: Tensor, *tables: Tensor) -> Tensor:
    return attention.window_attention(
        queries,
        keys,
        values,
        (tables[0], tables[1]),
        heads=2,
        source_size=_SHAPE[2:],
        pool=8,
        window=32,
    )


_KERNELS: dict[str, tuple[Callable[..., Tensor], list[tuple[int, ...]]]] = {
    "winograd": (lambda x, weight: conv.conv3x3([x], weight), [(32, 32, 3, 3)]),
    "upsample": (partial(resample.upsample_to, reference=torch.empty(1, 1, 191, 192)), []),
    "max_pool": (resample.max_pool, []),
    "average_pool": (partial(resample.average_pool, size=2), []),
    "depthwise": (conv.depthwise_conv2d, [(32, 1, 11, 11)]),
    "attention": (_apply_attention, [(4, 32, 12, 12), (4, 32, 12, 12), (9, 32), (9, 32)]),
    "window_sum_of_squares": (partial(gating.window_sum_of_squares, window=32), []),
    "window_scale": (partial(gating.window_scale, window=32), [(4, 32, 3, 3)]),
    "transpose": (partial(layout.match_memory_format, reference=torch.empty(1, 2, 2, 2)), []),
}
_FORWARD_ONLY = "max_pool", "average_pool"  # With a gradient, both backends run torch's operator.


def measure_kernels() -> Rows:
    """Return each kernel's speedup over the backend `reference`."""
    rows: Rows = {}
    for name, (function, shapes) in _KERNELS.items():
        tensors = [to_channels_last(torch.randn(_SHAPE)), *map(torch.randn, shapes)]
        for direction, backward in DIRECTIONS.items():
            if backward and name in _FORWARD_ONLY:
                continue
            call = create_call(function, tensors, backward)
            times = time_interleaved({"kernel": call, "torch": use_backend("reference")(call)})
            rows.setdefault(name, {})[direction] = times["torch"] / times["kernel"]
    return rows


def _run_backward(layer: nn.Module, *inputs: Tensor) -> None:
    output = layer(*inputs)
    torch.autograd.grad(output, [inputs[0], *layer.parameters()], output.detach())


def measure_layers() -> Rows:
    """Return each layer's time relative to a 3x3 `nn.Conv2d`, on contiguous tensors."""
    x, half_size = torch.randn(_SHAPE, requires_grad=True), torch.randn(4, 32, 48, 48)
    cases: dict[str, tuple[nn.Module, *tuple[Tensor, ...]]] = {
        "nn.Conv2d": (nn.Conv2d(32, 32, 3, padding=1), x),
        "AMSConv": (layers.AMSConv(32), x),
        "GCT": (layers.GCT(32), x),
        "MAFB": (layers.MAFB(32), x, x.detach()),
        "DeformConv": (layers.DeformConv(32, 32), x),
        "ModulatedDeformConv": (layers.ModulatedDeformConv(32, 32), x),
        "MHSA": (layers.MHSA(32, pool=4, window=32), x),
        "DualInputMHSA": (layers.DualInputMHSA(32, 32, pool=2, window=16), x, half_size),
    }
    rows: Rows = {name: {} for name in cases}
    for direction, backward in DIRECTIONS.items():
        run = _run_backward if backward else torch.no_grad()(nn.Module.__call__)
        times = time_interleaved({name: partial(run, *case) for name, case in cases.items()})
        for name, ms in times.items():
            rows[name][direction] = ms / times["nn.Conv2d"]
    return rows
