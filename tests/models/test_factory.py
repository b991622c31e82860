"""`create_model`, the registry, and transfer learning."""

import numpy as np
import pytest
import torch
from support.networks import ARCHITECTURES, create_perturbed_model
from support.processes import run_command
from support.synthetic import compute_dice
from torch import nn

import retina_nets
from retina_nets import RetinaNetsError, create_model
from retina_nets.models import registry

PRETRAINED = "dunet", "ma_dunet", "dt_net"


@pytest.fixture
def isolated_registry(monkeypatch):
    monkeypatch.setattr(registry, "_architectures", dict(registry._architectures))


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("dtnet", {}, "Did you mean dt_net"),
        ("dt_net.driv", {}, "Did you mean dt_net.drive"),
        ("dt_net", {"clases": 2}, "Did you mean classes"),
        ("dt_net", {"widths": 16}, "widths must be a list"),
        ("dt_net", {"heads": 3}, "heads=3"),
        ("dt_net", {"attention_levels": [7]}, "attention_levels"),
        ("dt_net", {"window": 40}, "window=40"),
        ("dt_net", {"multiscale": "no"}, "multiscale"),
        ("ma_dunet", {"fusion": "mafbb"}, "Did you mean mafb"),
        ("unet", {"encoder_name": "resnet_18"}, "Did you mean resnet18"),
        ("unet", {"encoder_name": "resnet18", "encoder_weights": "tag"}, "encoder_weights='tag'"),
        ("unet", {"pretrained": True}, "Unknown pretrained weights 'unet.general'"),
        ("unet", {"class_names": ["a", "A"]}, "distinct"),
        ("dt_net.drive", {"multiscale": False}, "unexpected key|has shape"),
        ("dunet.drive", {"classes": 2, "widths": [8] * 5}, r"has shape.*widths=\[8"),
        ("owner/name", {}, "hf-hub:"),
    ],
)
def test_invalid_name_or_argument_raises(name, arguments, message):
    with pytest.raises(RetinaNetsError, match=message):
        create_model(name, **arguments)


def test_model_name_takes_precedence_over_a_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("dunet", "dunet.drive", "mine"):
        retina_nets.UNet(widths=[4]).save_pretrained(name)
        assert create_model(name).architecture == ("unet" if name == "mine" else "dunet")


def test_new_head_has_the_dtype_and_mode_of_the_network():
    model = retina_nets.DTNet(widths=[4, 4, 4]).double().eval()
    model.reset_head(2)
    assert {parameter.dtype for parameter in model.parameters()} == {torch.float64}
    assert not any(module.training for module in model.modules())


@pytest.mark.usefixtures("isolated_registry")
def test_registered_network_saves_and_loads(tmp_path):
    @retina_nets.register_model("tiny")
    class Tiny(retina_nets.SegmentationModel):
        def __init__(self, in_channels=3, classes=1, size=3):
            super().__init__(in_channels, classes)
            self.conv = nn.Conv2d(in_channels, classes, size)

    create_model("tiny", size=5).save_pretrained(tmp_path)
    assert create_model(tmp_path, in_channels=1, classes=2).conv.weight.shape == (2, 1, 5, 5)
    with pytest.raises(RetinaNetsError, match="already registered"):
        retina_nets.register_model("unet")(Tiny)


@pytest.mark.usefixtures("isolated_registry")
def test_variadic_subclass_saves_and_loads(tmp_path):
    @retina_nets.register_model("variadic")
    class Variadic(retina_nets.UNet):
        def __init__(self, *args, dropout=0.1, **kwargs):
            super().__init__(*args, **kwargs)

    Variadic(1, 2, widths=[4, 4], dropout=0.3).save_pretrained(tmp_path)
    expected = {"in_channels": 1, "classes": 2, "widths": [4, 4], "dropout": 0.3}
    assert create_model(tmp_path).arguments == expected
    with pytest.raises(RetinaNetsError, match="withs"):
        create_model("variadic", withs=[4])


@pytest.mark.parametrize("name", PRETRAINED)
class TestTransfer:
    def test_one_channel_equals_a_repeated_channel(self, name, photo, reference_prediction):
        gray_model, x = create_model(name, True, in_channels=1), torch.randn(1, 1, 40, 40)
        expected = create_model(name, True)(x.repeat(1, 3, 1, 1))
        torch.testing.assert_close(gray_model(x), expected, rtol=0, atol=1e-3)
        assert (
            compute_dice(retina_nets.predict(gray_model, photo).mask, reference_prediction.mask)
            > 0.85
        )
        assert gray_model.config.history is None

    def test_six_channels_equal_a_repeated_image(self, name):
        x = torch.randn(1, 3, 40, 40)
        actual = create_model(name, True, in_channels=6)(x.repeat(1, 2, 1, 1))
        torch.testing.assert_close(actual, create_model(name, True)(x), rtol=0, atol=1e-3)

    def test_new_head_keeps_the_features(self, name):
        original, x = create_model(name, True), torch.randn(1, 3, 40, 40)
        model = create_model(name, True, classes=3)
        torch.testing.assert_close(model.forward_features(x), original.forward_features(x))
        assert model(x).shape == (1, 3, 40, 40)
        assert (model.config.history, model.seen_photos) == (None, original.seen_photos)


@pytest.mark.parametrize("name", ARCHITECTURES)
class TestNamedParts:
    def test_feature_info_describes_the_encoder(self, name):
        model, x = create_model(name), torch.randn(2, 3, 64, 96)
        expected = [(info.channels, 64 // info.stride) for info in model.feature_info]
        assert [feature.shape[1:3] for feature in model.forward_encoder(x)] == expected
        assert [feature.shape[2] for feature in model.forward_features(x)] == [64, 32, 16, 8]

    def test_reset_head_survives_a_checkpoint(self, name, tmp_path):
        model, x = create_perturbed_model(name), torch.randn(1, 3, 20, 20)
        model.reset_head(classes=["vessel", "artery"])
        model.save_pretrained(tmp_path)
        loaded = create_model(tmp_path)
        assert (loaded.head.out_channels, loaded.class_parents) == (2, {"artery": "vessel"})
        assert torch.equal(loaded(x), model(x))

    def test_frozen_encoder_is_constant_in_training(self, name):
        model, x = create_model(name, encoder_name="test_resnet"), torch.randn(2, 3, 32, 32)
        model.freeze_encoder()
        expected = model.train().forward_encoder(x)
        optimizer = torch.optim.SGD(model.parameters(), lr=1)
        model(2 * x).mean().backward()
        optimizer.step()
        assert all(map(torch.equal, model.eval().forward_encoder(x), expected, strict=True))
        model.train().unfreeze_encoder()
        assert all(p.requires_grad for p in model.parameters())
        assert all(module.training for module in model.modules())


def test_models_command_prints_one_table():
    rows = {line.split()[0]: line.split()[1:] for line in run_command("models").splitlines()}
    assert set(rows) == {"model", "unet", *retina_nets.list_pretrained()}
    assert rows["unet"][0] == "222,721"
    # The first convolution alone has 2 * 27 * 16 FLOPs per pixel.
    assert 2 * 27 * 16 * 512**2 / 1e9 < float(rows["unet"][1]) < float(rows["dunet.drive"][1])
    assert np.isclose(float(rows["dunet.drive"][4]), 0.8265, atol=1e-3)
