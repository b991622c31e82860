import pytest
from support.networks import create_perturbed_model
from support.study import segment_by_color

import retina_nets
from retina_nets.batch import segmenter


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def anatomy_model():
    class_names = ["vessel", "artery", "vein", "optic_disc"]
    return create_perturbed_model("unet", class_names=class_names, widths=(8, 8))


@pytest.fixture
def run_study(anatomy_model, monkeypatch):
    """`measure_files` for the photos of `support.study`. It returns the results by name."""
    monkeypatch.setattr(segmenter, "segment_image", segment_by_color)

    def run(inputs="photos", output="study", **arguments):
        results = retina_nets.measure_files(anatomy_model, inputs, output, **arguments)
        return {result.name: result for result in results}

    return run
