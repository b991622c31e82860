"""What users wait for: `predict`, `measure`, a new process, and a directory."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from PIL import Image

import retina_nets
from benchmarks.speed.networks import NETWORKS
from benchmarks.speed.timing import (
    create_baseline,
    run_on_threads,
    time_against_baseline,
    time_interleaved,
)
from benchmarks.storage import Rows

SAMPLE_PATH = Path(__file__).parents[2] / "examples" / "retina.jpg"
# The width, height and field of view's diameter of several cameras
_CAMERAS = {
    "565x584.tif": (565, 584, 545),
    "2048x2048.jpg": (2048, 2048, 2000),
    "3504x2336.jpg": (3504, 2336, 3300),
    "8200x6100.jpg": (8200, 6100, 6000),
}
# A child's peak memory starts at its parent's, so a small process runs the command.
_LAUNCHER = (
    "import os, resource, subprocess, sys;"
    "os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])]);"
    "subprocess.run(sys.argv[2:], check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def write_photo(directory: str | Path, filename: str) -> Path:
    """Write the sample photo with the frame and field of view of another camera."""
    width, height, diameter = _CAMERAS[filename]
    photo, path = Image.new("RGB", (width, height)), Path(directory, filename)
    circle = Image.open(SAMPLE_PATH).resize((diameter, diameter), Image.Resampling.BICUBIC)
    photo.paste(circle, ((width - diameter) // 2, (height - diameter) // 2))
    photo.save(path, **({"quality": 95} if path.suffix == ".jpg" else {"compression": "tiff_lzw"}))
    return path


def _run_python(*arguments: object, core_count: int = 1, **environment: str) -> float:
    """Run Python in a new process, and return its peak memory in MB."""
    command = [sys.executable, "-S", "-c", _LAUNCHER, core_count, sys.executable, *arguments]
    inherited = {key: value for key, value in os.environ.items() if key != "OMP_NUM_THREADS"}
    output = subprocess.check_output(list(map(str, command)), env=inherited | environment)
    return int(output.split()[-1]) * 1024 / 1e6


def _run_predict_command(photos: Path, core_count: int = 1, empty_cache: bool = False) -> float:
    with tempfile.TemporaryDirectory() as directory:
        cache = {"NUMBA_CACHE_DIR": f"{directory}/cache"} if empty_cache else {}
        arguments = "predict", photos, "--quiet", "--cpu", "--output", f"{directory}/masks"
        return _run_python("-m", "retina_nets", *arguments, core_count=core_count, **cache)


def measure_predict() -> Rows:
    """Time `predict` from a file on one thread and on two, and `measure` on its result."""
    models = {name: retina_nets.create_model(name, True) for name in (*NETWORKS, "dt_net.anatomy")}
    with tempfile.TemporaryDirectory() as directory:
        calls = {
            f"{name}, {photo.stem}": partial(retina_nets.predict, model, photo)
            for photo in [write_photo(directory, name) for name in ("565x584.tif", "3504x2336.jpg")]
            for name, model in models.items()
        }
        rows: Rows = time_against_baseline(calls)
        for name, call in (calls | {"baseline": create_baseline()}).items():
            times = time_interleaved({"one": call, "two": partial(run_on_threads, 2, call)})
            rows[name]["speedup on two threads"] = times["one"] / times["two"]
        calls = {
            f"measure, {photo.stem}": partial(
                retina_nets.measure, retina_nets.predict(models["dt_net.anatomy"], photo)
            )
            for photo in [write_photo(directory, name) for name in _CAMERAS]
        }
    return time_against_baseline(calls) | rows


def measure_startup() -> Rows:
    """Time new processes, relative to `import torch`."""
    with tempfile.TemporaryDirectory() as directory:
        photo = write_photo(directory, "565x584.tif")
        calls = {
            "import torch": partial(_run_python, "-c", "import torch"),
            "import retina_nets": partial(_run_python, "-c", "import retina_nets"),
            "first photo": partial(_run_predict_command, photo),
            "first photo, empty kernel cache": partial(
                _run_predict_command, photo, empty_cache=True
            ),
        }
        times = time_interleaved(calls, 3)
    return {name: {"ms": ms, "cost": ms / times["import torch"]} for name, ms in times.items()}


def measure_directories() -> Rows:
    """Time the command on one core and on two, from the start of the process to its end."""
    rows: Rows = {}
    for filename, count in (
        ("565x584.tif", 120),
        ("3504x2336.jpg", 20),
        ("8200x6100.jpg", 1),
    ):
        with tempfile.TemporaryDirectory() as directory:
            photo = write_photo(directory, filename)
            for index in range(1, count):
                photo.with_stem(str(index)).hardlink_to(photo)
            seconds, megabytes = [], []
            for core_count in (1, 2):
                start = time.perf_counter()
                megabytes.append(_run_predict_command(photo.parent, core_count))
                seconds.append(time.perf_counter() - start)
        rows[f"{count} of {photo.stem}"] = {
            "seconds on two cores": seconds[1],
            "speedup over one core": seconds[0] / seconds[1],
            "peak MB": max(megabytes),
        }
    return rows
