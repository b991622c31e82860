"""Our layers in third-party networks."""

import copy

import pytest
import segmentation_models_pytorch as smp
import timm
import torch
import torchvision
from timm.layers import Conv2dSame, StdConv2d
from torch import nn
from torch.nn.utils import prune

from retina_nets import (
    GCT,
    MHSA,
    AMSConv,
    DeformConv,
    ModulatedDeformConv,
    RetinaNetsError,
    convert_to_deformable,
)

NETWORKS = {
    "resnet": torchvision.models.resnet18,
    "efficientnet": lambda: timm.create_model(
        "tf_efficientnet_lite0", num_classes=0, global_pool=""
    ),
    "smp": lambda: smp.Unet("resnet18", encoder_weights=None),
}


@pytest.mark.parametrize("layer_type", [DeformConv, ModulatedDeformConv])
@pytest.mark.parametrize("size", [(9, 8), (12, 13)])
@pytest.mark.parametrize(
    "create_conv",
    [
        lambda: nn.Conv2d(4, 6, 3),
        lambda: nn.Conv2d(4, 6, 3, padding="same", dilation=2),
        lambda: nn.Conv2d(4, 6, (2, 4), padding="same"),
        lambda: nn.Conv2d(4, 6, 3, stride=2, groups=2, bias=False),
        lambda: Conv2dSame(4, 6, 3, stride=2),
        lambda: Conv2dSame(4, 6, 5, stride=3, dilation=2),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_from_conv_keeps_the_output(layer_type, size, create_conv):
    conv, x = create_conv(), torch.randn(1, 4, *size)
    torch.testing.assert_close(layer_type.from_conv(conv)(x), conv(x))


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("modulated", [False, True])
def test_conversion_keeps_output_mode_and_requires_grad(name, modulated):
    network, x = NETWORKS[name](), torch.randn(2, 3, 64, 64)
    path, frozen = next((n, m) for n, m in network.named_modules() if isinstance(m, nn.Conv2d))
    frozen.requires_grad_(False).eval()
    expected = copy.deepcopy(network)(x)
    assert convert_to_deformable(network, modulated) is network
    structure, converted = repr(network), network.get_submodule(path)
    assert repr(convert_to_deformable(network, modulated)) == structure
    assert type(converted) is (ModulatedDeformConv if modulated else DeformConv)
    assert not converted.training
    assert {p for p in network.parameters() if not p.requires_grad} == set(converted.parameters())
    assert (network(x) - expected).norm() < 2e-3 * expected.norm()


@pytest.mark.parametrize(
    ("create_conv", "cause"),
    [
        (lambda: StdConv2d(4, 4, 3), "StdConv2d overrides"),
        (lambda: nn.Conv2d(4, 4, 3, padding_mode="reflect"), "'reflect'"),
        (lambda: prune.identity(nn.Conv2d(4, 4, 3), "weight"), "hooks"),
    ],
)
def test_unsupported_convolution_leaves_the_network_unchanged(create_conv, cause):
    network = nn.Sequential(nn.Conv2d(4, 4, 3), nn.Sequential(create_conv()))
    with pytest.raises(RetinaNetsError, match=f"'1.0'.*{cause}"):
        convert_to_deformable(network)
    assert type(network[0]) is nn.Conv2d


def test_shared_convolution_stays_shared():
    conv = nn.Conv2d(4, 4, 3)
    network = convert_to_deformable(nn.Sequential(conv, conv))
    assert network[0] is network[1] is not conv


@pytest.mark.parametrize("layer_type", [AMSConv, GCT, MHSA, DeformConv, ModulatedDeformConv])
def test_layer_as_timm_attn_layer(layer_type):
    network = timm.create_model("resnet10t", block_args={"attn_layer": layer_type}, num_classes=3)
    network(torch.randn(2, 3, 32, 32)).sum().backward()
    assert isinstance(network.layer1[0].se, layer_type)
    assert all(parameter.grad is not None for parameter in network.parameters())
