"""The calls of a researcher's script, through the top-level names only."""

import io

import numpy as np
import pytest
import segmentation_models_pytorch as smp
import torch
import torch.nn.functional as F
from PIL import Image
from support.networks import create_perturbed_model
from support.synthetic import make_angiogram_sample, write_dataset

import retina_nets
from retina_nets.data.preprocessing import Preprocessing
from retina_nets.training import load_recipe

pytestmark = pytest.mark.filterwarnings("ignore::retina_nets.QualityWarning")

SMALL_SIZE = Preprocessing(smallest_diameter=64, largest_diameter=64)


def test_creating_networks(tmp_path, monkeypatch):
    x = torch.randn(2, 3, 32, 32)
    model = retina_nets.create_model(
        "dt_net", pretrained=True, num_classes=3, in_chans=1, device="cpu", dtype=torch.float32
    )
    model.set_grad_checkpointing()
    assert model(x[:, :1]).shape == (2, 3, 32, 32)
    assert model.feature_info.channels() == [info.channels for info in model.feature_info]
    assert model.feature_info.reduction() == [1, 2, 4, 8, 16]

    encoder = retina_nets.create_model(
        "dt_net", pretrained=True, features_only=True, out_indices=(1, 3)
    )
    assert [feature.shape for feature in encoder(x)] == [(2, 16, 16, 16), (2, 64, 4, 4)]
    assert retina_nets.create_model("dunet", encoder_name="tu-resnet18")(x).shape == (2, 1, 32, 32)
    assert retina_nets.list_models("dt*") == ["dt_net"]

    monkeypatch.chdir(tmp_path)  # `checkpoints/test_hub.py` loads this name from a Hub.
    model.save_pretrained(save_directory="owner/name")
    assert torch.equal(retina_nets.from_pretrained("owner/name")(x[:, :1]), model(x[:, :1]))


def test_training_on_generic_images(tmp_path):
    class Angiograms(torch.utils.data.Dataset):
        def __len__(self):
            return 3

        def __getitem__(self, index):
            return make_angiogram_sample(index)

    losses, rows = [], []

    def compute_loss(logits, target, weight):
        losses.append(F.binary_cross_entropy_with_logits(logits, target, weight))
        return losses[-1]

    recipe = load_recipe().replace(
        epochs=2, steps_per_epoch=1, patch_size=32, preprocessing=Preprocessing(domain="generic")
    )
    model = retina_nets.train(
        retina_nets.UNet(widths=[4, 4]),
        Angiograms(),
        tmp_path,
        recipe,
        loss=compute_loss,
        callbacks=[lambda model, row: rows.append((model, row["step"]))],
        progress=False,
    )
    assert len(losses) >= 2
    assert rows == [(model, 1), (model, 2)]
    restored, image = retina_nets.from_pretrained(tmp_path), make_angiogram_sample(5)[0]
    assert retina_nets.predict(restored, image).fov.all()
    assert retina_nets.preprocess(restored, image).image.shape == (3, *image.shape)


def test_serving(photo):
    model = create_perturbed_model("unet", widths=[4, 4])
    model.preprocessing = SMALL_SIZE
    photos = [photo.reduce(4), photo.reduce(4).transpose(Image.Transpose.FLIP_LEFT_RIGHT)]
    expected = [retina_nets.predict(model, image).probability for image in photos]
    photos[0].save(file := io.BytesIO(), "png")
    for source in (file.getvalue(), io.BytesIO(file.getvalue())):
        np.testing.assert_array_equal(retina_nets.predict(model, source).probability, expected[0])
    actual = [result.probability for result in retina_nets.predict_batch(model, iter(photos))]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_comparing_runs_with_a_baseline(tmp_path):
    runs = [create_perturbed_model("unet", widths=[4, 4]) for _ in range(2)]
    baseline = smp.Unet("tu-test_resnet", encoder_weights=None)
    for network in (*runs, baseline):
        network.preprocessing = SMALL_SIZE
    datasets = [write_dataset(tmp_path / name, count=2) for name in ("first", "second")]
    table = retina_nets.compare({"ours": runs, "smp": baseline}, datasets).to_markdown()
    assert [table.count(f"| {name} |") for name in ("ours", "smp")] == [2, 2]
