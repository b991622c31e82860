"""timm networks as encoders."""

import pytest
import safetensors.torch
import timm
import torch
from support.hub_server import Repository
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


@pytest.mark.parametrize(
    ("encoder", "tile_size"),
    [
        ("test_vit", None),
        pytest.param("swin_tiny_patch4_window7_224", None, marks=pytest.mark.slow),
        pytest.param("vit_small_patch14_dinov2", None, marks=pytest.mark.slow),
        pytest.param("maxvit_pico_rw_256", (256, 256), marks=pytest.mark.slow),
    ],
)
def test_transformer_encoder_takes_any_size(encoder, tile_size):
    network = retina_nets.UNet(widths=[4] * 5, encoder_name=encoder).eval()
    assert network.backbone.tile_size == tile_size
    for size in ((45, 70), (7, 290)):
        with torch.no_grad():
            assert network(torch.randn(1, 3, *size)).shape == (1, 1, *size)


def test_tiles_equal_separate_images():
    encoder = retina_nets.UNet(encoder_name="test_resnet").backbone.eval()
    x = torch.randn(2, 3, 64, 192)
    expected = encoder(x[1:, :, 32:, 64:128])[1][0]
    encoder.tile_size = 32, 64
    torch.testing.assert_close(encoder(x)[1][0][1:, :, 16:, 32:64], expected)


def test_smp_prefix_is_not_stored():
    network = retina_nets.create_model("dunet", encoder_name="tu-test_resnet")
    assert network.arguments["encoder_name"] == "test_resnet"


@pytest.mark.parametrize(("weights", "tag"), [("imagenet", ""), ("a2_in1k", "a2_in1k")])
def test_encoder_weights_select_a_timm_tag(weights, tag, monkeypatch):
    sources = []
    monkeypatch.setattr(
        "timm.models._builder.load_pretrained",
        lambda _, pretrained_cfg, **__: sources.append(pretrained_cfg["hf_hub_id"]),
    )
    network = retina_nets.UNet(encoder_name="resnet18", encoder_weights=weights)
    assert sources == [f"timm/resnet18.{tag or 'a1_in1k'}"]
    assert not network.is_trained


@pytest.mark.slow
def test_hub_encoder_has_its_weights_and_restores_without_the_hub(hub, tmp_path):
    reference = timm.create_model("test_resnet", num_classes=7)
    files = {
        "config.json": b'{"architecture": "test_resnet", "num_classes": 7}',
        "model.safetensors": safetensors.torch.save(reference.state_dict()),
    }
    hub.repositories["owner/encoder"] = Repository(False, {"1" * 40: files}, {"main": "1" * 40})
    program = """
import retina_nets
retina_nets.create_model("unet", encoder_name="hf-hub:owner/encoder").save_pretrained("saved")
"""
    hub.run_python("-c", program)
    restored = retina_nets.create_model(tmp_path / "saved").backbone.features
    assert torch.equal(restored.layer2[0].conv1.weight, reference.layer2[0].conv1.weight)
