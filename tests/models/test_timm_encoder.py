"""timm networks as encoders."""

import pytest
import timm
import torch
from support.processes import run_python

import retina_nets


@pytest.mark.parametrize(
    ("name", "encoder"),
    [("dt_net", "resnet18"), ("ma_dunet", "efficientnet_b0"), ("dunet", "convnext_atto")],
)
def test_every_parameter_has_a_gradient(name, encoder):
    network = retina_nets.create_model(name, in_channels=1, encoder_name=encoder)
    output = network(torch.randn(2, 1, 45, 70))
    output.sum().backward()
    assert output.shape == (2, 1, 45, 70)
    assert all(p.grad is not None for p in network.parameters())


def test_unpadded_encoder_covers_the_image():
    network = retina_nets.UNet(encoder_name="inception_v3").eval()
    with torch.no_grad():
        levels = network.backbone(torch.randn(1, 3, 128, 96))
    assert all(feature.any(1).all() for features in levels for feature in features)


@pytest.mark.slow
def test_strided_pointwise_stem_does_not_crash():
    program = """
import torch, retina_nets
torch.set_num_threads(1)
for memory_format in (torch.contiguous_format, torch.channels_last):
    model = retina_nets.UNet(encoder_name="repvgg_a0").to(memory_format=memory_format)
    for _ in range(3):
        model(torch.randn(4, 3, 96, 96)).sum().backward()
print("finished")
"""
    assert "finished" in run_python("-c", program)


def test_imagenet_weights():
    try:
        reference = timm.create_model("resnet18.a1_in1k", pretrained=True)
    except OSError:
        pytest.skip("the Hub cannot be reached")
    network = retina_nets.UNet(encoder_name="resnet18", encoder_weights="a1_in1k")
    assert torch.equal(network.backbone.features.conv1.weight, reference.conv1.weight)
    assert not network.is_trained
