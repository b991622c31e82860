"""Saving and loading, and the bundled weights."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from huggingface_hub import ModelCard
from safetensors.torch import load_file
from support.networks import (
    create_perturbed_model,
)
from support.synthetic import (
    compute_dice,
)

import retina_nets
from retina_nets import GCT, AMSConv, DeformConv, DualInputMHSA, RetinaNetsError
from retina_nets.checkpoints.local import BUNDLED_WEIGHTS_DIRECTORY
from retina_nets.checkpoints.metadata import Run, Score
from retina_nets.checkpoints.model_card import render_model_card
from retina_nets.data.preprocessing import Preprocessing
from retina_nets.utils.generated_text import merge_generated_text

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def checkpoint(tmp_path):
    create_perturbed_model("dunet").save_pretrained(tmp_path)
    return tmp_path


def edit_config(directory, **changes):
    config = json.loads((directory / "config.json").read_text())
    for key, value in changes.items():
        config[key] = config[key] | value if isinstance(value, dict) else value
    (directory / "config.json").write_text(json.dumps(config))


def test_round_trip_keeps_everything(tmp_path):
    network = create_perturbed_model("dt_net", classes=2, widths=(8, 8, 16), attention_levels=(2,))
    network.preprocessing = Preprocessing("clahe", 300, 400)
    network.set_classes(["lesion", "exudate"], {"exudate": "lesion"})
    network.add_score(Score("custom", "example", {"f1": 0.5}))
    network.to(memory_format=torch.channels_last).save_pretrained(tmp_path)
    loaded, x = retina_nets.create_model(f"local-dir:{tmp_path}"), torch.randn(1, 3, 20, 30)
    assert not loaded.training
    assert torch.equal(loaded(x), network(x))
    assert loaded.config.to_json() == network.config.to_json()
    assert loaded.arguments["heads"] == 2
    assert loaded.class_parents == {"exudate": "lesion"}
    assert loaded.config.history.scores[0].metrics == {"f1": 0.5}


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ["unet", "dunet", "ma_dunet", "dt_net"])
def test_released_format_migrates_with_its_history(name, version, tmp_path):
    directory = FIXTURE_DIRECTORY / f"format_{version}" / name
    network = retina_nets.create_model(directory)
    expected = load_file(directory / "expected.safetensors")
    torch.testing.assert_close(network(expected["input"]), expected["logits"])
    assert network.config.history.scores == [Score("custom", "made up", {"f1": 0.5})]
    assert len(network.config.history.runs) == version - 1
    assert (network.preprocessing.domain, network.preprocessing.remove_glare) == ("fundus", True)
    network.save_pretrained(tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["format_version"] == 3
    assert retina_nets.create_model(tmp_path).config == network.config


@pytest.mark.parametrize("settings", [{"domain": "generic"}, {"remove_glare": False}])
def test_domain_and_glare_removal_are_stored_and_hashed(tmp_path, settings):
    network = retina_nets.UNet(widths=[4])
    digest = network.compute_digest()
    network.preprocessing = Preprocessing("log_contrast", **settings)
    network.save_pretrained(tmp_path)
    assert retina_nets.create_model(tmp_path).preprocessing == network.preprocessing
    assert network.compute_digest() != digest


def test_quality_calibration_is_valid_only_for_its_weights(tmp_path):
    network = retina_nets.UNet(widths=[4])
    digest, network.quality_calibration = network.compute_digest(), {"slope": 2}
    network.add_score(Score("custom", "example", {"f1": 0.5}))
    network.save_pretrained(tmp_path)
    loaded = retina_nets.create_model(tmp_path)
    assert (loaded.quality_calibration, loaded.compute_digest()) == ({"slope": 2.0}, digest)
    loaded.head.bias.data += 1
    assert loaded.quality_calibration is None
    loaded.set_history([], [])
    assert loaded.config.quality_calibration is None
    edit_config(tmp_path, preprocessing={"method": "clahe"})
    assert retina_nets.create_model(tmp_path).quality_calibration is None


def test_score_replaces_only_that_of_the_same_set_class_and_protocol():
    network = retina_nets.UNet(widths=[4])
    scores = [
        Score("DRIVE", "fov", {"f1": 0.1}),
        Score("STARE", "fov", {"f1": 0.2}),
        Score("DRIVE", "frame", {"f1": 0.3}),
        Score("DRIVE", "fov", {"f1": 0.4}, "artery"),
    ]
    for score in (Score("DRIVE", "fov", {"f1": 0.9}), *scores):
        network.add_score(score)
    assert network.config.history.scores == scores


def test_pretrained_false_keeps_only_the_architecture():
    network = retina_nets.create_model("dt_net.drive", pretrained=False, classes=4)
    assert (network.classes, network.is_trained, network.config.history) == (4, False, None)


@pytest.mark.parametrize("change", ["weights", "preprocessing"])
def test_modified_model_has_no_history(tmp_path, change):
    network = retina_nets.create_model("dunet.drive")
    assert network.config.history.scores
    assert network.name == "dunet.drive"
    if change == "weights":
        network.head.bias.data += 1
    else:
        network.preprocessing = Preprocessing("clahe")
    assert network.name == "dunet"
    network.save_pretrained(tmp_path)
    assert retina_nets.create_model(tmp_path).config.history is None
    assert len(retina_nets.create_model(tmp_path).seen_photos) == 20
    assert "Scores" not in (tmp_path / "README.md").read_text()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 4}, "format version 4.*upgrade"),
        ({"class_names": ["../x"]}, "class names"),
        ({"library": "timm"}, "not a retina-nets checkpoint"),
        ({"architecture": "os.system"}, "'os.system' is not registered"),
        ({"arguments": {"classes": 2}}, "has shape"),
        ({"arguments": {"widths": [10**6] * 5}}, "has shape"),
        ({"arguments": {"widths": [8] * 10**5}}, "number of widths"),
        ({"arguments": {"widths": "wide"}}, "widths must be"),
        ({"arguments": {"encoder_name": "local-dir:elsewhere"}}, "Unknown timm encoder"),
        ({"preprocessing": {"largest_diameter": 10**6}}, "largest_diameter"),
        ({"preprocessing": {"smallest_diameter": "540"}}, "must be of type int"),
    ],
)
def test_invalid_configuration_raises(checkpoint, changes, message):
    edit_config(checkpoint, **changes)
    with pytest.raises(RetinaNetsError, match=message):
        retina_nets.create_model(checkpoint)


@pytest.mark.parametrize(
    ("file", "message"), [("model.safetensors", "truncated"), ("config.json", "configuration")]
)
def test_truncated_and_missing_files(checkpoint, file, message):
    (checkpoint / file).write_bytes((checkpoint / file).read_bytes()[:-40])
    with pytest.raises(RetinaNetsError, match=message):
        retina_nets.create_model(checkpoint)
    (checkpoint / file).unlink()
    with pytest.raises(RetinaNetsError, match="No such file"):
        retina_nets.create_model(checkpoint)


def test_restoring_downloads_no_encoder_weights(tmp_path):
    create_perturbed_model("unet", encoder_name="test_resnet").save_pretrained(tmp_path)
    edit_config(tmp_path, arguments={"encoder_weights": "no_such_tag"})
    assert retina_nets.create_model(tmp_path).arguments["encoder_weights"] == "no_such_tag"


def test_failed_save_preserves_the_checkpoint(checkpoint, monkeypatch):
    before = {path.name: path.read_bytes() for path in checkpoint.iterdir()}
    write = Path.write_bytes

    def write_to_full_disk(path, data):
        if data.startswith(b"---"):
            raise OSError("No space left on device")
        write(path, data)

    monkeypatch.setattr(Path, "write_bytes", write_to_full_disk)
    with pytest.raises(OSError, match="No space"):
        create_perturbed_model("unet").save_pretrained(checkpoint)
    assert {path.name: path.read_bytes() for path in checkpoint.iterdir()} == before


@pytest.mark.parametrize(
    ("filename", "content"),
    [
        ("config.json", b'{"model_type": "bert"}'),
        ("model.safetensors", b"0"),
        ("README.md", b"\xff"),
    ],
)
def test_save_refuses_to_replace_a_foreign_file(tmp_path, filename, content):
    (tmp_path / filename).write_bytes(content)
    with pytest.raises(RetinaNetsError, match=f"{filename}.*another directory"):
        retina_nets.UNet().save_pretrained(tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {filename: content}


@pytest.mark.parametrize("origin", ["user", "released", "current"])
def test_save_keeps_user_text_and_updates_the_scores(tmp_path, origin):
    fixture, card_path = FIXTURE_DIRECTORY / "format_2" / "dt_net", tmp_path / "README.md"
    if origin == "released":
        shutil.copytree(fixture, tmp_path, dirs_exist_ok=True)
    elif origin == "current":
        retina_nets.create_model(fixture).save_pretrained(tmp_path)
    with card_path.open("a", encoding="utf-8") as file:
        file.write("\nEthics approval № 114.\n")
    network = retina_nets.create_model(fixture)
    for f1 in (0.625, 0.75):
        network.add_score(Score("custom", "made up", {"f1": f1}))
        network.save_pretrained(tmp_path)
    card = ModelCard.load(card_path)
    counts = [card.text.count(text) for text in ("approval № 114.", "0.7500", "0.6250", "0.5000")]
    assert counts == [1, 1, 0, 0]
    assert card.text.count("## Network") == card.text.count('"preprocessing"') == 1
    assert [result.metric_value for result in card.data.eval_results] == [0.75]


def test_card_describes_the_domain_and_the_runs():
    network = retina_nets.UNet()
    network.preprocessing = Preprocessing(domain="generic")
    run = Run({}, ["custom"], 1, 1, 1.0, loss="<lambda>", model_labelled_classes=["optic_disc"])
    network.set_history([run], [])
    card = render_model_card(network.config, "name")
    assert "fundus" not in card
    assert r"Run 1 used the loss function \<lambda\>." in card
    assert "model-labelled targets: its starting network's output for optic_disc." in card


def test_card_escapes_user_text():
    network = retina_nets.UNet()
    network.add_score(Score("<img src=x>|\n# big", "[link](x)", {}))
    assert r"| \<img src=x\>\| # big |" in render_model_card(network.config, "name")


def test_card_metadata():
    network = retina_nets.create_model("dunet.drive")
    metadata = ModelCard(render_model_card(network.config, "name")).data
    assert (metadata.datasets, metadata.pipeline_tag) == (["DRIVE"], "image-segmentation")
    assert (metadata.license, metadata.license_name) == ("other", metadata.license_link)
    expected_f1 = network.config.history.scores[0].metrics["f1"]
    assert metadata.eval_results[0].metric_value == pytest.approx(expected_f1, abs=1e-4)


def test_tilde_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    retina_nets.UNet().save_pretrained("~/checkpoint")
    assert (tmp_path / "checkpoint" / "config.json").exists()


def test_bundled_weights_are_complete_and_small():
    networks, tags = ("dt_net", "dunet", "ma_dunet"), ("chase_db1", "drive", "general", "stare")
    assert retina_nets.list_pretrained() == [
        "dt_net.anatomy",
        *(f"{name}.{tag}" for name in networks for tag in tags),
    ]
    sizes = [path.stat().st_size for path in BUNDLED_WEIGHTS_DIRECTORY.glob("*/model.safetensors")]
    assert max(sizes) <= 8e6
    assert sum(sizes) < 35e6


@pytest.mark.parametrize("name", retina_nets.list_pretrained())
def test_bundled_weights(name, photo, reference_prediction):
    network = retina_nets.create_model(name)
    assert network.config.history.runs
    assert network.config.history.scores
    expected_card = merge_generated_text(render_model_card(network.config, name))
    assert (BUNDLED_WEIGHTS_DIRECTORY / name / "README.md").read_text("utf-8") == expected_card
    predictions = []
    for layer in network.modules():
        if isinstance(layer, DeformConv):
            layer.predictor.register_forward_hook(lambda *call: predictions.append(call[2]))
    assert compute_dice(retina_nets.predict(network, photo).mask, reference_prediction.mask) > 0.7
    assert min(field[:, :18].std((2, 3)).mean() for field in predictions) > 0.01  # In pixels
    zero_initialized = {DualInputMHSA: "output.weight", AMSConv: "mix.weight", GCT: "gamma"}
    for layer_type, parameter in zero_initialized.items():
        for layer in (module for module in network.modules() if isinstance(module, layer_type)):
            assert layer.get_parameter(parameter).abs().max() > 0.01
