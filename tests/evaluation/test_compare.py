"""`compare`, and its tables."""

import csv
import io

import numpy as np
import pytest
from support.processes import run_command
from support.synthetic import make_fundus_sample, make_noisy_prediction, save_image, write_dataset

import retina_nets
from retina_nets import RetinaNetsError, evaluate
from retina_nets.data.datasets import open_dataset
from retina_nets.data.reading import hash_pixels
from retina_nets.evaluation import compare


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Three directories of predictions, with a decreasing number of false positives."""
    root = tmp_path_factory.mktemp("runs")
    for index in range(3):
        for seed in range(5):
            probability = make_noisy_prediction(seed)[0] ** (1 + index)
            save_image(root / str(index) / f"{seed}.png", np.uint8(255 * probability))
    return [root / str(index) for index in range(3)]


def test_table_has_the_mean_and_spread_of_separate_evaluations(runs, dataset):
    data = {"first": open_dataset(dataset)[:3], "second": open_dataset(dataset)[3:4]}
    comparison = compare({"base": runs[0], "ours": runs[1:]}, data)
    assert [(row.dataset, row.method, row.run_count) for row in comparison.rows] == [
        (name, *method) for name in data for method in (("base", 1), ("ours", 2))
    ]
    for row in comparison.rows[1::2]:
        reports = [evaluate(run, data[row.dataset]).metrics for run in runs]
        for metric, estimate in row.estimates.items():
            base, *values = (metrics[metric] for metrics in reports)
            expected = np.mean(values), np.std(values, ddof=1), np.mean(values) - base
            assert estimate[:3] == pytest.approx(expected)
            assert (estimate.lower is None) == (row.dataset == "second")
    estimate = comparison.rows[1].estimates["f1"]
    assert f"| {estimate.mean:.4f} ± {estimate.std:.4f} |" in comparison.to_markdown()
    assert rf"& {estimate.mean:.4f} $\pm$ {estimate.std:.4f} &" in comparison.to_latex()
    assert (
        float(list(csv.DictReader(io.StringIO(comparison.to_csv())))[1]["f1_lower"])
        == estimate.lower
    )


def test_interval_is_paired_and_includes_the_spread_of_seeds(runs, dataset):
    methods = {"base": runs[0], "same": runs[0], "other": runs[1], "seeds": runs[:2]}
    _, same, other, seeds = (row.estimates["f1"] for row in compare(methods, dataset).rows)
    assert same[2:] == (0, 0, 0)
    expected = evaluate(runs[1], dataset, compare=runs[0]).to_dict()["comparison"]["intervals"][
        "f1"
    ]
    assert [other.lower, other.upper] == pytest.approx(expected)
    assert other.lower > 0
    assert seeds.lower == 0  # A quarter of the resamples have only the seed that equals the base.


def test_metric_that_a_run_lacks_is_missing(runs, dataset):
    methods = {"base": runs[0], "mixed": [runs[1], dataset / "labels"]}
    assert compare(methods, dataset).rows[1].estimates["auc"] == (None,) * 5


def test_photo_that_one_network_has_seen_is_left_out_for_all(runs, dataset):
    model = retina_nets.create_model("dunet.drive")
    model.seen_photos = [hash_pixels(make_fundus_sample(seed)[0]) for seed in range(4)]
    comparison = compare({"files": runs[0], "network": model}, dataset)
    assert "4 left out as seen" in comparison.to_markdown()
    expected = evaluate(runs[0], open_dataset(dataset)[4:]).metrics["f1"]
    assert comparison.rows[0].estimates["f1"].mean == expected


def test_names_stay_text(runs, dataset):
    comparison = compare({"=a|<b>\n\\input{x} 5%": runs[0]}, {"[R&D_1]": dataset}, metrics=["f1"])
    assert r"| \[R\&D_1\] | vessel | =a\|\<b\> \\input{x} 5% | 1 |" in comparison.to_markdown()
    assert next(csv.DictReader(io.StringIO(comparison.to_csv())))["method"].startswith("'=a")
    method = r"=a\textbar{}\textless{}b\textgreater{} \textbackslash{}input\{x\} 5\%"
    assert rf"{{[}}R\&D\_1{{]}} & vessel & {method} & 1 &" in comparison.to_latex()
    assert r"\input" not in comparison.to_latex()


@pytest.mark.parametrize(
    ("methods", "arguments", "message"),
    [
        (["dt_net"], {}, "must map names"),
        ({"ours": []}, {}, r"methods\['ours'\] is an empty list"),
        ({"ours": "dt_net"}, {"metrics": ["cldice"]}, "Did you mean cl_dice"),
        ({"ours": "dt_net"}, {}, "not distinct"),
    ],
)
def test_invalid_argument_raises(methods, arguments, message, dataset):
    with pytest.raises(RetinaNetsError, match=message):
        compare(methods, [dataset, dataset], **arguments)


def test_command_compares_methods_on_several_sets(runs, dataset, tmp_path):
    data = [f"--data={path}" for path in (dataset, write_dataset(tmp_path / "clinic", 2))]
    methods = [*(f"--method=ours={run}" for run in runs[:2]), f"--predictions={runs[2]}"]
    output = run_command(
        "evaluate", *data, *methods, "--format=csv", "--quiet", f"--output={tmp_path / 'out'}"
    )
    rows = list(csv.DictReader(io.StringIO(output)))
    assert [(row["data"], row["method"], row["runs"]) for row in rows[2:]] == [
        ("clinic", "ours", "2"),
        ("clinic", str(runs[2]), "1"),
    ]
    assert sorted(path.suffix for path in (tmp_path / "out").glob("comparison.*")) == [
        ".csv",
        ".md",
        ".tex",
    ]
    assert "--store requires one" in run_command("evaluate", *data, "--store", exit_code=2)
    assert "NAME=SOURCE" in run_command("evaluate", *data, "--method=ours", exit_code=2)
