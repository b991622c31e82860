"""The examples, the docstrings, and the code blocks of the README and the manual."""

import doctest
import importlib
import re
import runpy
import shlex
import shutil
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from support.networks import create_perturbed_model
from support.synthetic import REPOSITORY_ROOT, make_artery_vein_sample, save_image

import retina_nets
from retina_nets.cli import main
from retina_nets.data.preprocessing import Preprocessing
from retina_nets.training import Recipe
from retina_nets.utils import extras

CODE_BLOCK = re.compile(r"```(python|sh|toml)\n(.*?)```", re.DOTALL)
# These use the Hub, or export a full network. Other tests have a local Hub and a small network.
UNTESTED_PAGES = "export", "hub", "networks"
PAGES = [
    path.relative_to(REPOSITORY_ROOT).as_posix()
    for path in [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]
    if path.stem not in UNTESTED_PAGES and CODE_BLOCK.search(path.read_text("utf-8"))
]


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys):
    shutil.copytree(REPOSITORY_ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)

    def run_script(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(f"examples/{name}.py")
        return capsys.readouterr().out

    return run_script


@pytest.mark.parametrize(
    ("name", "expected_output"),
    [
        ("segment_photo", "Vessels cover"),
        ("layers_in_resnet", "the same"),
        ("layers_in_smp", "Loss"),
        ("draw_sampling_and_attention", "sum to 1.000"),
        pytest.param("segment_cracks", "| Cracks | crack | unet |", marks=pytest.mark.slow),
    ],
)
def test_example(run_example, name, expected_output):
    assert expected_output in run_example(name)


def test_fine_tune_example(run_example, dataset):
    assert "Trained for" in run_example("fine_tune", dataset, 0.01)


def test_own_loop_example_changes_the_weights(run_example, dataset, model):
    run_example("own_loop", dataset, 0.01)
    assert retina_nets.create_model("runs/own_loop").compute_digest() != model.compute_digest()


def test_hub_example(hub):
    assert "Loaded dunet" in hub.run_python(
        REPOSITORY_ROOT / "examples" / "share_on_hub.py", "owner/example"
    )


@pytest.mark.slow
def test_export_command_and_onnx_example(run_example):
    network = create_perturbed_model("unet", widths=(4, 4))
    network.preprocessing = Preprocessing(smallest_diameter=64, largest_diameter=64)
    network.head.bias.data -= (
        retina_nets.predict(network, "examples/retina.jpg").probability[700, 700] * 4 - 2
    )
    network.save_pretrained("net")
    assert CliRunner().invoke(main, ["export", "--model=net", "--output=net.onnx"]).exit_code == 0
    expected = retina_nets.predict(network, "examples/retina.jpg").mask.sum()
    assert int(run_example("run_onnx", "net.onnx").split()[0]) == pytest.approx(expected, rel=0.01)
    assert expected > 1000


@pytest.fixture
def documented_data(run_example, dataset, monkeypatch):
    """Create the directories that the manual names, and shorten every run to two steps."""
    shutil.copytree(dataset, "my_data")
    shutil.copytree(dataset / "images", "photos")
    shutil.copytree(dataset / "labels", "their_masks")
    for seed, split in enumerate(("training", "training", "test")):
        photo, indices, _ = make_artery_vein_sample(seed)
        colors = np.uint8([(0, 0, 0), (255, 0, 0), (0, 0, 255)])[indices]
        for directory, name, label in (
            (f"RITE/{split}", "av", colors),
            ("index_labels", "labels", indices),
        ):
            save_image(Path(directory, "images", f"{seed}.png"), photo)
            save_image(Path(directory, name, f"{seed}.png"), label)
    validate_recipe = Recipe.__post_init__

    def validate_and_shorten(recipe):
        validate_recipe(recipe)
        vars(recipe).update(epochs=1, steps_per_epoch=2)

    monkeypatch.setattr(Recipe, "__post_init__", validate_and_shorten)


@pytest.mark.usefixtures("documented_data")
def test_shortened_recipes_are_validated():
    assert Recipe().steps == 2
    with pytest.raises(retina_nets.RetinaNetsError, match="epochs"):
        Recipe().replace(epochs=0)


@pytest.mark.slow
@pytest.mark.usefixtures("documented_data")
@pytest.mark.parametrize("page", PAGES)
def test_code_blocks(page):
    """`.ci/run` executes the commands that install the package and start these tests."""
    text = (REPOSITORY_ROOT / page).read_text("utf-8")
    namespace = {}
    for language, code in CODE_BLOCK.findall(text):
        if language == "python":
            exec(code, namespace)
        if language == "toml":
            Recipe().replace(**tomllib.loads(code))
        for command in re.findall(r"(?:^|&& )retina-nets (.*)", code, re.MULTILINE):
            result = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)
            assert result.exit_code == 0, result.output


@pytest.mark.usefixtures("run_example")
def test_docstring_examples():
    paths = Path(retina_nets.__file__).parent.rglob("*.py")
    parts = (p.with_suffix("").parts for p in paths if ">>>" in p.read_text("utf-8"))
    names = [".".join(part[len(Path(retina_nets.__file__).parts) - 2 :]) for part in parts]
    results = [
        doctest.testmod(importlib.import_module(name), extraglobs={"torch": torch})
        for name in names
    ]
    assert sum(result.failed for result in results) == 0 < sum(r.attempted for r in results)


def test_missing_extra_error_names_the_install_command(monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda _: None)
    with pytest.raises(ImportError, match=r'pip install "\.\[encoders\]"'):
        retina_nets.UNet(encoder_name="resnet18")
