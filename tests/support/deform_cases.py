"""Random configurations of `deform_conv2d`, and their comparison with torchvision."""

import random

import torch
import torchvision

from retina_nets.ops import deform_conv2d


def sample_configuration(seed, dtype=torch.float32, max_channels=20, device="cpu"):
    rng = random.Random(seed)
    torch.manual_seed(seed)

    def sample_pair(minimum, maximum):
        return rng.randint(minimum, maximum), rng.randint(minimum, maximum)

    kernel, stride, padding, dilation = (sample_pair(*r) for r in [(1, 4), (1, 3), (0, 3), (1, 2)])
    groups, offset_groups = rng.choice([1, 1, 2, 3]), rng.choice([1, 1, 2, 3])
    channels = groups * offset_groups * rng.randint(1, max_channels)
    size = sample_pair(7, 7 + max_channels)
    out_size = [
        (size[i] + 2 * padding[i] - dilation[i] * (kernel[i] - 1) - 1) // stride[i] + 1
        for i in (0, 1)
    ]
    batch_size, point_count = rng.randint(1, 3), offset_groups * kernel[0] * kernel[1]
    out_channels = groups * rng.randint(1, 2 * max_channels)
    tensors = {
        "input": torch.randn(batch_size, channels, *size),
        "offset": 3 * torch.randn(batch_size, 2 * point_count, *out_size),
        "weight": torch.randn(out_channels, channels // groups, *kernel),
        "bias": torch.randn(out_channels) if seed % 4 else None,
        "mask": torch.rand(batch_size, point_count, *out_size) if seed % 3 else None,
    }
    for name in ("input", "weight") if seed % 5 == 4 else ():
        tensors[name] = tensors[name].contiguous(memory_format=torch.channels_last)
    leaves = {k: v.to(device, dtype).requires_grad_() for k, v in tensors.items() if v is not None}
    return leaves, {"stride": stride, "padding": padding, "dilation": dilation}


def compute_output_and_gradients(operator, tensors, geometry):
    output = operator(**tensors, **geometry)
    grad_output = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
    return output, *torch.autograd.grad(output, list(tensors.values()), grad_output.to(output))


def assert_matches_torchvision(tensors, geometry, tolerance):
    """The reference runs in float64 for half precisions."""
    actual = compute_output_and_gradients(deform_conv2d, tensors, geometry)
    if tensors["input"].itemsize == 2:
        tensors = {name: x.detach().double().requires_grad_() for name, x in tensors.items()}
    expected = compute_output_and_gradients(torchvision.ops.deform_conv2d, tensors, geometry)
    for result, reference in zip(actual, expected, strict=True):
        absolute_tolerance = tolerance * reference.abs().max().item()
        torch.testing.assert_close(result.to(reference), reference, rtol=0, atol=absolute_tolerance)


def run_seeded_convolution(seed):
    """Return the output bytes of a convolution that is large enough to use several threads."""
    generator = torch.Generator().manual_seed(seed)
    shapes = (1, 32, 48, 48), (1, 18, 46, 46), (32, 32, 3, 3)
    return deform_conv2d(*(torch.randn(s, generator=generator) for s in shapes)).numpy().tobytes()
