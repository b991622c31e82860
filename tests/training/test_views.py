"""The second view of a patch, and the consistency loss."""

import numpy as np
import pytest
import torch
from torch.distributions import Bernoulli, kl_divergence

import retina_nets
from retina_nets.data.geometry import FovCrop
from retina_nets.training import Augmentation, Recipe, load_recipe
from retina_nets.training.loader import iterate_batches
from retina_nets.training.objective import Objective
from retina_nets.training.sampler import PatchSampler
from retina_nets.training.views import compute_consistency_loss, degrade_photo


@pytest.fixture(scope="module")
def batch(dataset):
    preprocessing = retina_nets.create_model("unet").preprocessing
    examples = retina_nets.PatchDataset(dataset, preprocessing).sampler.examples
    sampler = PatchSampler(examples, preprocessing, 3, 48, 32, Augmentation(warp=0.5), [0], True)
    return next(iterate_batches(sampler, [(0, False)], 0, torch.device("cpu")))


def align_views(tensor, correspondence):
    first, second = tensor[:, -1].flatten(1).chunk(2)
    is_shared = correspondence >= 0
    return first.gather(1, correspondence.clamp(min=0))[is_shared], second[is_shared]


def test_views_have_the_same_label_at_corresponding_pixels(batch):
    _, labels, _, correspondence = batch
    first, second = align_views(labels, correspondence)
    assert first.std() > 0.1
    torch.testing.assert_close(first, second, rtol=0, atol=0.05)


def test_views_cover_all_flips_and_rotations(batch):
    indices = batch[3].view(-1, 48, 48)
    steps = torch.stack([indices[:, 24, 25], indices[:, 25, 24]], 1) - indices[:, 24, 24, None]
    assert len(steps.unique(dim=0)) == 8


def test_second_view_is_a_degraded_copy(batch):
    assert 0.8 < np.corrcoef(*align_views(batch[0][:, :2], batch[3]))[0, 1] < 0.9999


def test_degradation_blurs_most_photos():
    rng = np.random.default_rng(0)
    noise = rng.random((64, 64, 3), np.float32)
    crop = FovCrop.from_working_size(noise, np.ones((64, 64), np.bool_), diameter=720)
    ratios = [degrade_photo(crop, rng).pixels.std() / noise.std() for _ in range(40)]
    assert 0.15 < np.median(ratios) < 0.6
    assert max(ratios) == pytest.approx(1, abs=0.01)


def test_loss_is_the_symmetric_divergence_on_the_parent():
    first, second = torch.randn(2, 1, 2, 4, 4)
    logits, mirror = torch.cat([first, second.flip(3)]), torch.arange(16).view(4, 4).flip(1)
    mirror[0] = -1
    p, q = (Bernoulli(logits=x[0, :, 1:]) for x in (first, second))
    divergence, parent = (kl_divergence(p, q) + kl_divergence(q, p)) / 2, p.probs[0]
    expected = torch.stack([divergence[0].mean(), (divergence[1] * parent).sum() / parent.sum()])
    actual = compute_consistency_loss(logits, mirror.view(1, 16), torch.tensor([-1, 0]))
    torch.testing.assert_close(actual, expected)


def test_objective_has_a_loss_without_labels(batch):
    images, labels, weights, correspondence = batch
    network = retina_nets.create_model("unet", widths=[4])
    single, double = (
        Objective(network, Recipe(consistency=weight))(images, labels, 0 * weights, correspondence)
        for weight in (1, 2)
    )
    assert single.item() > 0
    torch.testing.assert_close(double, 2 * single)


@pytest.mark.parametrize("name", ["general", "anatomy", "fine_tune"])
def test_recipes_for_other_cameras_have_no_upright_patches(name):
    assert load_recipe(name).augmentation.upright == 0
