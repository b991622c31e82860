"""Our layers in third-party networks."""

import copy

import pytest
import segmentation_models_pytorch as smp
import timm
import torch
import torchvision
from timm.layers import CondConv2d, Conv2dSame, StdConv2d
from torch import nn
from torch.nn.utils import prune
from torch.nn.utils.parametrizations import spectral_norm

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
        (lambda: nn.LazyConv2d(4, 3), "hooks"),
        (lambda: spectral_norm(nn.Conv2d(4, 4, 3)), "parametrizations"),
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


@pytest.mark.parametrize("modulated", [False, True])
def test_tied_parameters_stay_tied(modulated):
    network = nn.Sequential(nn.Conv2d(4, 4, 3), nn.Conv2d(4, 4, 3, dilation=2))
    network[1].weight, network[1].bias = network[0].weight, network[0].bias
    expected = network(x := torch.randn(1, 4, 9, 9))
    convert_to_deformable(network, modulated)
    assert network[0].weight is network[1].weight
    assert network[0].bias is network[1].bias
    torch.testing.assert_close(network(x), expected)


def test_weight_tied_to_a_transposed_convolution_is_kept_or_refused():
    network = nn.Sequential(nn.Conv2d(4, 4, 3), nn.ConvTranspose2d(4, 4, 3))
    network[1].weight = network[0].weight
    with pytest.raises(RetinaNetsError, match=r"'0'.*tied"):
        convert_to_deformable(network)
    with pytest.warns(UserWarning, match="ConvTranspose2d"):
        convert_to_deformable(network, modulated=False)
    assert (type(network[0]), network[0].weight) == (DeformConv, network[1].weight)


def test_skipped_convolutions_are_reported():
    skipped = nn.ConvTranspose2d(4, 4, 2), nn.Conv3d(4, 4, 3), CondConv2d(4, 4), AMSConv(4)
    others = nn.Conv2d(4, 4, 1), nn.MaxPool2d(3), nn.Linear(4, 4), nn.LazyLinear(4), GCT(4)
    with pytest.warns(UserWarning, match="is converted") as records:
        convert_to_deformable(nn.Sequential(*skipped, *others))
    assert str(records[0].message).endswith(
        "not 0 (ConvTranspose2d), 1 (Conv3d), 2 (CondConv2d), 3 (AMSConv)"
    )


@pytest.mark.parametrize("layer_type", [AMSConv, GCT, MHSA, DeformConv])
def test_layer_as_timm_se_layer(layer_type):
    network = timm.create_model("test_efficientnet", se_layer=layer_type)
    layer = network.blocks[3][0].se
    network(torch.randn(2, 3, 32, 32)).sum().backward()
    assert isinstance(layer, layer_type)
    assert all(parameter.grad is not None for parameter in layer.parameters())


@pytest.mark.parametrize("layer_type", [AMSConv, GCT, MHSA, DeformConv, ModulatedDeformConv])
def test_layer_as_timm_attn_layer(layer_type):
    network = timm.create_model("resnet10t", block_args={"attn_layer": layer_type}, num_classes=3)
    network(torch.randn(2, 3, 32, 32)).sum().backward()
    assert isinstance(network.layer1[0].se, layer_type)
    assert all(parameter.grad is not None for parameter in network.parameters())
