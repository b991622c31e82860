"""Prediction with several classes, and batching of concurrent calls."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import torch

import retina_nets
from retina_nets.data.geometry import FovCrop
from retina_nets.inference.batching import DynamicBatcher
from retina_nets.inference.postprocessing import compute_class_outputs

CROP = FovCrop.from_working_size(
    np.full((200, 200, 3), (200, 100, 50), np.uint8), np.ones((200, 200), bool), 200
)


def test_each_parent_pixel_goes_to_its_most_probable_child():
    sigmoids = np.random.default_rng(0).random((3, 200, 200), np.float32)
    parents = {"artery": "vessel", "vein": "vessel"}
    masks, probabilities = compute_class_outputs(
        CROP, dict(zip(["vessel", *parents], sigmoids, strict=True)), parents, 0.5
    )
    assert np.array_equal(masks["artery"], (sigmoids[0] > 0.5) & (sigmoids[1] >= sigmoids[2]))
    assert np.array_equal(masks["artery"] ^ masks["vein"], masks["vessel"])
    np.testing.assert_allclose(
        probabilities["artery"] + probabilities["vein"], sigmoids[0], atol=1e-5
    )


def test_probability_is_resized_only_when_it_is_read(monkeypatch):
    calls = []
    monkeypatch.setattr(FovCrop, "resize_to_original", lambda _, plane: calls.append(1) or plane)
    planes = dict(zip("ab", np.full((2, 200, 200), 0.7, np.float32), strict=True))
    _, probabilities = compute_class_outputs(CROP, planes, {}, 0.5)
    assert ("a" in probabilities, list(probabilities), calls) == (True, ["a", "b"], [])
    assert probabilities["b"] is probabilities["b"]
    assert calls == [1]


def test_single_child_is_limited_to_its_parent():
    parent, child = np.random.default_rng(0).random((2, 200, 200), np.float32)
    masks, probabilities = compute_class_outputs(CROP, {"a": parent, "b": child}, {"b": "a"}, 0.5)
    assert np.array_equal(masks["b"], (parent > 0.5) & (child > 0.5))
    np.testing.assert_allclose(probabilities["b"], parent * child)


def test_disc_is_one_filled_component_or_absent():
    sigmoid = cv2.circle(np.zeros((200, 200), np.float32), (150, 30), 2, 1, -1)
    assert not compute_class_outputs(CROP, {"optic_disc": sigmoid}, {}, 0.5)[0]["optic_disc"].any()
    expected = cv2.circle(np.zeros_like(sigmoid), (50, 100), 14, 1, -1)
    sigmoid = cv2.circle(sigmoid + expected, (150, 120), 7, 0.6, -1)
    sigmoid[98:102, 48:52] = 0
    masks, _ = compute_class_outputs(CROP, {"optic_disc": sigmoid}, {}, 0.5)
    assert np.array_equal(masks["optic_disc"], expected > 0)


def test_overlay_draws_arteries_red_and_veins_blue():
    artery, vein = np.zeros((2, 20, 20), bool)
    artery[5], vein[10] = True, True
    masks = {"vessel": artery | vein, "artery": artery, "vein": vein}
    image = retina_nets.overlay(np.full((20, 20, 3), 100, np.uint8), masks)
    assert [image[5, 0].argmax(), image[10, 0].argmax(), *image[0, 0]] == [0, 2, 100, 100, 100]


@pytest.mark.parametrize("max_batch_size", [2, 8])
def test_batcher_groups_equal_shapes_and_isolates_failures(max_batch_size):
    batch_sizes, barrier = [], threading.Barrier(8)

    def double_batch(batch):
        time.sleep(0.2 * (not batch_sizes))  # The other threads submit their images meanwhile.
        batch_sizes.append(len(batch))
        if len(batch) > max_batch_size or batch.shape[3] == 9:
            raise torch.OutOfMemoryError
        return 2 * batch

    def submit_image(image):
        barrier.wait()
        return batcher(image)

    batcher = DynamicBatcher(double_batch)
    images = [torch.randn(1, 3, 4, width) for width in (4, 4, 4, 4, 4, 5, 5, 9)]
    with ThreadPoolExecutor(8) as executor:
        *futures, failing = [executor.submit(submit_image, image) for image in images]
    assert all(
        torch.equal(f.result(), 2 * image) for f, image in zip(futures, images, strict=False)
    )
    assert isinstance(failing.exception(), torch.OutOfMemoryError)
    assert max(batch_sizes) >= 4
