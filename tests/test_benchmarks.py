"""The benchmarks run, their cache is keyed by the recipe, and the manual has their results."""

import json
import os

import pytest
from support.processes import run_python
from support.synthetic import REPOSITORY_ROOT, make_fundus_sample, save_image


def run_in_repository(*arguments):
    return run_python(*arguments, cwd=REPOSITORY_ROOT)


def test_tables_match_their_json():
    program = """
from benchmarks.tables import PAGES, TABLES, format_paired_interval, update_tables
pages = {path.name: path.read_text("utf-8") for path in PAGES}
print([name for name, page in pages.items() if update_tables(page) != page])
print([name for name in TABLES if f"<!-- table {name} -->" not in "".join(pages.values())])
print(ascii(format_paired_interval([1, 2, 3])))
"""
    # The half-width is t(0.975, 2) / sqrt(3).
    assert run_in_repository("-c", program).split(os.linesep)[:3] == [
        "[]",
        "[]",
        ascii("+2.00 ± 2.48"),
    ]


@pytest.mark.slow
def test_speed_benchmark_compares_every_kernel_with_torch(tmp_path):
    program = """
import json, runpy, sys, torch
from benchmarks.speed import kernels
from support.networks import record_kernel_calls

def record_operators(calls):
    for name, call in calls.items():
        with record_kernel_calls() as names:
            call()
        recorded[name].append(sorted(names))
    return {"kernel": 1.0, "torch": 2.0}

recorded, kernels.time_interleaved = {"kernel": [], "torch": []}, record_operators
try:
    runpy.run_module("benchmarks.speed", run_name="__main__")
finally:
    operators = [name.partition("retina_nets::") for name in torch._C._dispatch_get_all_op_names()]
    print(json.dumps(recorded | {"registered": [name for _, prefix, name in operators if prefix]}))
"""
    output = run_in_repository("-c", program, "kernels", "--results", tmp_path)
    operators = json.loads(output.splitlines()[-1])
    # Deformable convolution has its own benchmark, and pooling has no backward kernel.
    expected = {name for name in operators["registered"] if "deform" not in name}
    expected.remove("pooling_backward")
    assert {name for names in operators["kernel"] for name in names} == expected
    assert all(operators["kernel"])
    assert not any(operators["torch"])
    rows = json.loads((tmp_path / "speed_kernels.json").read_text())
    assert rows["winograd"] == {"forward": 2, "forward and backward": 2}


@pytest.mark.slow
def test_ablation_cache_distinguishes_step_counts(tmp_path):
    for seed, split in enumerate(("training", "test")):
        for name, pixels in zip(
            ("images", "1st_manual", "mask"), make_fundus_sample(seed), strict=True
        ):
            save_image(tmp_path / "DRIVE" / split / name / f"{seed}.png", pixels)
    options = "--data", tmp_path, "--runs", tmp_path / "runs", "--results", tmp_path
    for step_count in (1, 8):
        run_in_repository(
            "-m",
            "benchmarks.accuracy",
            *options,
            "ablations",
            "--row=M0",
            "--seed=0",
            f"--steps={step_count}",
        )
    short, long = json.loads((tmp_path / "ablations.json").read_text()).values()
    assert (short["steps"], long["steps"]) == (1, 8)
    assert short["auc"] != long["auc"]
    assert len(list((tmp_path / "runs").iterdir())) == 2


def test_idrid_landmarks_are_read_from_the_official_layout(tmp_path):
    root = tmp_path / "IDRiD" / "C. Localization"
    for offset, (prefix, split) in enumerate([("a.", "Training Set"), ("b.", "Testing Set")]):
        (root / "1. Original Images" / f"{prefix} {split}").mkdir(parents=True)
        for x, name in (
            (10, f"1. Optic Disc Center Location/{prefix} IDRiD_OD"),
            (30, "2. Fovea Center Location/IDRiD_Fovea"),
        ):
            path = root / "2. Groundtruths" / f"{name}_Center_{split}_Markups.csv"
            path.parent.mkdir(parents=True, exist_ok=True)
            header = "Image No,X- Coordinate,Y - Coordinate,,"
            path.write_text(f"{header}\nIDRiD_001,{x + offset},20,,\n,,,,\n")
    program = """
import pathlib, sys
from benchmarks.fovea.labels import list_idrid_landmarks
for path, points in list_idrid_landmarks(pathlib.Path(sys.argv[1]), "test").items():
    print(path, points.tolist())
"""
    photo = root / "1. Original Images" / "b. Testing Set" / "IDRiD_001.jpg"
    output = run_in_repository("-c", program, tmp_path)
    assert output.strip() == f"{photo} [[31.0, 20.0], [11.0, 20.0]]"
