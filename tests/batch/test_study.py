"""`retina-nets measure`: the table and the report."""

import csv
from html.parser import HTMLParser

import numpy as np
import pytest
import skimage.data
from click.testing import CliRunner
from support.synthetic import SAMPLE_PATH, save_image

import retina_nets
from retina_nets.cli import main
from retina_nets.measurement.batch import COLUMNS
from retina_nets.measurement.report import MAX_EMBEDDED_THUMBNAILS, render_report

MARKUP_NAME = "<script>alert(1)<b x='y'>.png"


class TagCollector(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    root = tmp_path_factory.mktemp("study")
    save_image(root / "photos" / MARKUP_NAME, skimage.data.astronaut())
    (root / "photos" / "empty.jpg").touch()
    (root / "photos" / "eye.jpg").write_bytes(SAMPLE_PATH.read_bytes())
    arguments = ["measure", str(root / "photos"), "--output", str(root / "output"), "--quiet"]
    return root / "output", [CliRunner().invoke(main, arguments).output for _ in range(2)]


def test_table_has_one_row_per_photo(study):
    directory, (first_output, second_output) = study
    assert "2 done, 0 done before, 1 failed, 1 not gradable" in first_output
    assert "0 done, 2 done before" in second_output
    other, empty, eye = csv.DictReader(
        (directory / "measurements.csv").read_text("utf-8-sig").splitlines()
    )
    assert (other["gradable"], other["vessel_density"], empty["status"]) == ("False", "", "error")
    model = retina_nets.create_model("dt_net.anatomy")
    expected = retina_nets.measure(retina_nets.predict(model, SAMPLE_PATH))
    assert (eye["eye"], eye["weights"]) == ("left", model.compute_digest()[:16])
    assert float(eye["vein_width_dd"]) == pytest.approx(
        expected.vein_width / expected.disc_diameter, rel=1e-3
    )
    assert np.hypot(float(eye["disc_x"]) - 225, float(eye["disc_y"]) - 645) < 40


def test_file_name_stays_text_in_the_report(study):
    page = TagCollector((study[0] / "report.html").read_text("utf-8"))
    assert MARKUP_NAME in page.texts
    assert not {"script", "b"} & set(page.tags)
    assert page.tags.count("img") == 2


def test_large_report_is_ordered_and_bounded(tmp_path):
    rows = []
    for index in range(MAX_EMBEDDED_THUMBNAILS + 50):
        (tmp_path / f"{index}.jpg").write_bytes(b"jpeg")
        values = {
            "photo": f"photo {index}",
            "thumbnail": f"{index}.jpg",
            "estimated_f1": 1 - index / 2000,
        }
        rows.append(dict.fromkeys(COLUMNS) | values | {"gradable": True})
    page = TagCollector(render_report(rows, tmp_path))
    assert page.tags.count("img") == MAX_EMBEDDED_THUMBNAILS
    assert next(text for text in page.texts if text.startswith("photo ")) == rows[-1]["photo"]


def test_weights_without_the_classes_give_reasons(reference_prediction):
    result = retina_nets.measure(reference_prediction)
    assert (result.crae, result.reasons["crae"]) == (None, "there is no artery mask")
    assert result.vessel_density == reference_prediction.vessel_density
