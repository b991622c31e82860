"""The default device, on machines with each kind of accelerator."""

import pytest
import torch

from retina_nets.errors import RetinaNetsError
from retina_nets.utils.devices import resolve_device


@pytest.fixture
def install_accelerator(monkeypatch):
    def patch_torch(name):
        device = name and torch.device(name)
        monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: device)
        monkeypatch.setattr(torch.accelerator, "device_count", lambda: int(name is not None))

    return patch_torch


@pytest.mark.parametrize(
    ("accelerator", "expected"), [(None, "cpu"), ("cuda", "cuda"), ("mps", "cpu"), ("xpu", "cpu")]
)
def test_default_is_cuda_or_cpu(accelerator, expected, install_accelerator):
    install_accelerator(accelerator)
    assert resolve_device(None) == torch.device(expected)


def test_named_device_must_be_available(install_accelerator):
    install_accelerator("mps")
    assert resolve_device("mps") == torch.device("mps")
    for name, message in (
        ("mps:1", "finds 1 mps"),
        ("cuda", "finds 0 cuda"),
        ("gpu", "not a device"),
    ):
        with pytest.raises(RetinaNetsError, match=message):
            resolve_device(name)
