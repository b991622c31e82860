"""`predict_batch`."""

import io
import itertools
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import torch
from PIL import Image
from support.synthetic import make_fundus_sample, save_image

from retina_nets import QualityWarning, RetinaNetsError, predict, predict_batch
from retina_nets.batch import segmenter

PHOTOS = [make_fundus_sample(seed)[0] for seed in range(7)]


@pytest.fixture(autouse=True, params=[1, 3])
def thread_count(request, set_thread_count):
    set_thread_count(request.param)
    return request.param


def test_results_are_those_of_predict_in_order(model):
    def generate_sources():
        yield save_image(Path("0.png"), PHOTOS[0])
        yield save_image(Path("1.png"), PHOTOS[1]).read_bytes()
        with save_image(Path("2.png"), PHOTOS[2]).open("rb") as file:
            yield file
        with Image.open(save_image(Path("3.png"), PHOTOS[3])) as image:
            yield image
        buffer = np.empty_like(PHOTOS[0])
        for photo in PHOTOS[4:]:
            buffer[:] = photo
            yield buffer

    settings = {"working_diameter": 100, "threshold": 0.3}
    results = list(predict_batch(model, generate_sources(), **settings))
    for result, photo in zip(results, PHOTOS, strict=True):
        expected = predict(model, photo, **settings)
        np.testing.assert_allclose(result.probability, expected.probability, atol=1e-4)
        assert np.array_equal(result.mask, result.probability > 0.3)


def test_endless_input_is_read_only_slightly_ahead(model, thread_count):
    counter = itertools.count()
    results = predict_batch(model, (PHOTOS[0] for _ in counter), working_diameter=64)
    for _ in range(3):
        next(results)
    results.close()
    assert next(counter) <= 3 + 2 * thread_count
    assert torch.get_num_threads() == thread_count


@pytest.mark.parametrize("invalid", [b"text", io.BytesIO(b"text"), np.zeros((64, 64), np.uint8)])
def test_error_follows_the_earlier_results_and_names_its_index(model, invalid):
    results = predict_batch(model, [*PHOTOS[:2], invalid, PHOTOS[2]], working_diameter=64)
    assert len(list(itertools.islice(results, 2))) == 2
    with pytest.raises(RetinaNetsError, match=r"photos\[2\]"):
        next(results)


def test_photos_that_exceed_the_memory_budget_run_alone(model, monkeypatch):
    active, overlaps, segment_image = [], [], segmenter.segment_image

    def record_overlap(*arguments):
        active.append(None)
        prediction = segment_image(*arguments)
        overlaps.append(len(active))
        active.pop()
        return prediction

    monkeypatch.setattr(segmenter, "segment_image", record_overlap)
    monkeypatch.setattr(segmenter, "_MAX_PIXELS_IN_PROGRESS", 128 * 128)
    list(predict_batch(model, PHOTOS, working_diameter=64))
    assert overlaps == [1] * len(PHOTOS)


def test_ungradable_photo_warns(model):
    with pytest.warns(QualityWarning, match=r"photos\[0\] is not gradable"):
        list(predict_batch(model, [skimage.data.chelsea()], working_diameter=100))


@pytest.mark.parametrize("photo", ["a.png", Path("a.png"), b"bytes", PHOTOS[0]])
def test_single_photo_is_refused(model, photo):
    with pytest.raises(RetinaNetsError, match="iterable of photos"):
        predict_batch(model, photo)
