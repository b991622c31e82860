"""Many photos: `predict_batch`, a study's first run and its rerun, and the review page."""

import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

from PIL import Image, ImageFilter
from playwright.sync_api import sync_playwright

import retina_nets
from benchmarks.speed.photos import write_photo
from benchmarks.speed.timing import Call, run_on_threads, time_interleaved
from benchmarks.storage import Rows
from retina_nets.batch.report import render_report

_STUDY_SIZE, _BATCH_SIZE, _PAGE_SIZE = 1000, 60, 10_000


def _time_once(call: Call, thread_count: int) -> float:
    start = time.perf_counter()
    run_on_threads(thread_count, call)
    return time.perf_counter() - start


def _compare_times(seconds: float, baseline_seconds: float) -> dict[str, float]:
    return {"seconds": seconds, "baseline": baseline_seconds, "ratio": seconds / baseline_seconds}


def _time_page_load(path: Path) -> float:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start = time.perf_counter()
        page.goto(path.as_uri())
        page.keyboard.press("ArrowDown")
        page.locator("#masks image").last.evaluate("image => image.decode()")
        return time.perf_counter() - start


def measure_studies() -> Rows:
    """Time each workflow on copies of a 4-megapixel photo, against the baseline that it names."""
    general, anatomy = (retina_nets.create_model(f"dt_net.{tag}") for tag in ("general", "anatomy"))
    with tempfile.TemporaryDirectory() as name:
        photos, study = Path(name, "photos"), Path(name, "study")
        photos.mkdir()
        paths = [write_photo(photos, "2048x2048.jpg")]
        paths += [paths[0].copy(photos / f"{index}.jpg") for index in range(1, _STUDY_SIZE)]
        batch = paths[:_BATCH_SIZE]

        def measure_in_memory() -> None:
            for path in batch[:10]:
                retina_nets.measure(retina_nets.predict(anatomy, path))

        def measure_to_files() -> None:
            retina_nets.measure_files(anatomy, batch[:10], study)
            shutil.rmtree(study)

        times = time_interleaved({"files": measure_to_files, "memory": measure_in_memory}, 3)
        retina_nets.predict(general, paths[0])
        loop = _time_once(lambda: [retina_nets.predict(general, p).quality for p in batch], 1)
        stream = _time_once(
            lambda: [r.quality for r in retina_nets.predict_batch(general, batch)], 2
        )

        run_study = partial(retina_nets.measure_files, anatomy, photos, study)
        first_run = _time_once(run_study, 2)
        mask_path = study / "1_mask_artery.png"
        Image.open(mask_path).filter(ImageFilter.MaxFilter(3)).save(mask_path)
        rerun = _time_once(run_study, 2)

        rows = [result.row for result in run_study()] * (_PAGE_SIZE // _STUDY_SIZE)
        page_path = study / "large.html"
        rendering = _time_once(lambda: page_path.write_text(render_report(rows), "utf-8"), 1)
        return {
            "measure_files on 10 photos / predict and measure": _compare_times(
                times["files"] / 1000, times["memory"] / 1000
            ),
            f"predict_batch on {_BATCH_SIZE} photos, two cores / a loop on one": _compare_times(
                stream, loop
            ),
            f"rerun of {_STUDY_SIZE:,} photos after one edit / first run": _compare_times(
                rerun, first_run
            ),
            f"writing the page of {_PAGE_SIZE:,} photos": {"seconds": rendering},
            "opening that page": {"seconds": _time_page_load(page_path)},
        }
