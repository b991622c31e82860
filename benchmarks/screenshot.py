"""Take the manual's screenshot of the review page: `python -m benchmarks.screenshot`."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from playwright.sync_api import sync_playwright

import retina_nets

_REPOSITORY_ROOT = Path(__file__).parents[1]
_PHOTO_COUNT = 24


def _write_variants(directory: Path) -> None:
    """Write the sample photo rotated, blurred and darkened at random, as both eyes."""
    rng, photo = np.random.default_rng(0), Image.open(_REPOSITORY_ROOT / "examples" / "retina.jpg")
    for index in range(_PHOTO_COUNT):
        variant = photo.rotate(rng.uniform(-15, 15), Image.Resampling.BICUBIC)
        variant = variant.filter(ImageFilter.GaussianBlur(rng.exponential(1.5)))
        variant = ImageEnhance.Brightness(variant).enhance(rng.uniform(0.7, 1))
        eye, variant = ("right", ImageOps.mirror(variant)) if index % 2 else ("left", variant)
        variant.save(directory / f"{index // 2 + 1:03}_{eye}.jpg", quality=90)


def main() -> None:
    """Measure the variants, give some verdicts, and write `docs/images/review.jpg`."""
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        directory = Path(name)
        _write_variants(directory)
        model = retina_nets.create_model("dt_net.anatomy")
        retina_nets.measure_files(model, directory, directory / "study")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1400, "height": 860})
        page.goto((directory / "study" / "report.html").as_uri())
        for key in "rr" + "a" * 12:
            page.keyboard.press(key)
        page.select_option("#field", "temporal_vein_width")
        page.locator("#masks image").last.evaluate("image => image.decode()")
        page.screenshot(path=_REPOSITORY_ROOT / "docs" / "images" / "review.jpg", quality=85)


if __name__ == "__main__":
    main()
