"""Losses, parameter groups, optimizers and schedules."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import retina_nets
from retina_nets import RetinaNetsError
from retina_nets.training import Recipe, VesselLoss, bce_loss, cl_dice_loss, dice_loss, load_recipe
from retina_nets.training.muon import Muon
from retina_nets.training.objective import Objective
from retina_nets.training.optimizers import create_optimizers
from retina_nets.training.schedules import compute_lr_multiplier, schedule_momentum


@pytest.mark.parametrize("convert", [torch.Tensor.float, torch.Tensor.bool, lambda x: x * 255])
def test_losses_on_valid_pixels(convert):
    logits, target, valid_mask = torch.randn(2, 1, 9, 9), *(torch.rand(2, 2, 1, 9, 9) > 0.5)
    p, t = logits.sigmoid()[valid_mask], target[valid_mask].float()
    arguments = logits, convert(target), valid_mask
    torch.testing.assert_close(bce_loss(*arguments), F.binary_cross_entropy(p, t))
    torch.testing.assert_close(dice_loss(*arguments), 1 - (2 * p @ t + 1) / (p.sum() + t.sum() + 1))
    torch.testing.assert_close(
        dice_loss(*arguments, True), 1 - (2 * p @ t + 1) / (p @ p + t @ t + 1)
    )


@pytest.mark.parametrize("values", [[0, 1, 2], [0, 1, 255], [0, -1, 1], [0, 1, torch.nan], [0, 1]])
@pytest.mark.parametrize("loss", [bce_loss, dice_loss, cl_dice_loss, VesselLoss()])
def test_invalid_target_raises(loss, values):
    with pytest.raises(RetinaNetsError, match="target"):
        loss(torch.zeros(1, 1, 1, 3), torch.tensor([[[values]]]))


def test_per_class_loss_equals_the_loss_of_each_channel():
    loss, (target, weight) = VesselLoss(cl_dice=1), torch.rand(2, 2, 3, 9, 9)
    weight[:, 2] = 0
    logits = torch.randn(2, 3, 9, 9)
    expected = [loss(logits[:, [c]], target[:, [c]], weight[:, [c]]) for c in range(3)]
    torch.testing.assert_close(
        loss.compute_per_class(logits, target, weight), torch.stack(expected)
    )
    assert expected[2] == 0


def test_cl_dice_weights_thin_and_wide_vessels_equally():
    target = torch.zeros(1, 1, 30, 200)
    target[..., 5, :] = target[..., 15:20, :] = 1
    logits = 40 * target - 20
    assert cl_dice_loss(logits, target) == pytest.approx(0, abs=1e-4)
    logits[..., 5, :] = -20
    assert cl_dice_loss(logits, target) == pytest.approx(1 / 3, abs=0.01)


def test_parameter_groups_of_a_foreign_network():
    network = nn.Sequential(
        nn.Conv2d(3, 8, 3), retina_nets.DeformConv(8), retina_nets.AMSConv(8), nn.Linear(2, 2)
    )
    network[3].requires_grad_(False)
    groups = torch.optim.AdamW(retina_nets.get_parameter_groups(network, 1e-3, 0.1)).param_groups
    settings = {
        p: (group["lr"], group["weight_decay"]) for group in groups for p in group["params"]
    }
    assert set(settings) == set(network[:3].parameters())
    assert settings[network[0].weight] == settings[network[1].weight] == (1e-3, 0.1)
    assert settings[network[0].bias] == (1e-3, 0)
    assert settings[network[1].predictor.weight] == pytest.approx((1e-3 / 12, 1.2))
    assert settings[network[2].mix.weight] == pytest.approx((5e-5, 0))


def test_weight_decay_excludes_ams_conv_and_the_backbone():
    network = retina_nets.create_model("ma_dunet", encoder_name="test_resnet")
    initial = copy.deepcopy(network.state_dict())
    for parameter in network.parameters():
        parameter.grad = torch.zeros_like(parameter)
    for optimizer in create_optimizers(network, Recipe()):
        optimizer.step()
    decayed = [name for name, p in network.named_parameters() if not p.equal(initial[name])]
    assert "head.weight" in decayed
    assert not [name for name in decayed if ".features." in name or name.endswith(".atrous")]


def test_muon_matches_torch():
    actual, expected = torch.zeros(16, 4, 3, 3), torch.zeros(16, 36)
    optimizers = Muon([actual], 0.1, 0.2), torch.optim.Muon([expected], 0.1, 0.2, momentum=0.9)
    for grad in torch.randn(4, 16, 36):
        actual.grad, expected.grad = grad.view_as(actual).clone(), grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (actual.flatten(1) - expected).norm() < 0.03 * expected.norm()


def test_plateau_schedule():
    recipe = Recipe(schedule="plateau")
    multipliers = [compute_lr_multiplier(recipe, 0, [2.0] + [1.0] * n) for n in (15, 16, 31)]
    assert multipliers == pytest.approx([1, 0.1, 0.01])


@pytest.mark.parametrize(("step", "momentum"), [(0, 1), (30, 0.25), (5000, 0.01)])
def test_momentum_schedule_matches_batch_norm(step, momentum):
    actual, expected, x = (
        nn.BatchNorm2d(3),
        nn.BatchNorm2d(3, momentum=momentum),
        3 + torch.randn(4, 3, 5, 5),
    )
    with schedule_momentum([actual], step):
        actual(x)
    expected(x)
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), rtol=1e-4, atol=1e-4)
    assert actual.momentum == 0.1


@pytest.mark.parametrize("name", ["default", "baseline", "general", "anatomy", "fine_tune"])
def test_channels_stay_active_under_gradient_noise(name):
    """Adam moves each BatchNorm parameter in a random walk, whose step is its rate."""
    network = retina_nets.create_model("unet", widths=[16, 16])
    adamw = create_optimizers(network, load_recipe(name))[0]
    norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
    for _ in range(1000):
        for norm in norms:
            norm.weight.grad, norm.bias.grad = torch.randn(2, 16)
        adamw.step()
    # The fraction of normally distributed inputs that pass the ReLU
    active_fractions = torch.cat([torch.special.ndtr(n.bias / n.weight.abs()) for n in norms])
    assert active_fractions.min() > 0.1


@pytest.mark.parametrize(
    ("optimizer", "expected_rate"), [("muon", 0.004), ("adamw", 0.02), ("adam", 0.02)]
)
def test_first_adam_step_has_the_size_of_its_rate(optimizer, expected_rate):
    network = retina_nets.create_model("unet", widths=[8, 8])
    initial = network.head.bias.detach().clone()
    network.head.bias.grad = torch.ones_like(initial)
    create_optimizers(network, Recipe(optimizer=optimizer))[0].step()
    assert (initial - network.head.bias).item() == pytest.approx(expected_rate, rel=1e-3)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [("linear", [1 / 120, 0.75, 0.5, 0]), ("cosine", [1, 0.5 + 0.5**1.5, 0.5, 0])],
)
def test_decaying_schedules(schedule, expected):
    actual = [compute_lr_multiplier(Recipe(schedule=schedule), p, []) for p in (0, 0.25, 0.5, 1)]
    assert actual == pytest.approx(expected)


def test_class_weights_give_a_weighted_mean_of_the_class_losses():
    network = retina_nets.create_model("unet", widths=[8, 8], class_names=["a", "b"]).eval()
    images, (labels, weights) = torch.randn(2, 3, 16, 16), torch.rand(2, 2, 2, 16, 16)
    labels[:, 1] = 0
    logits = network(images)
    first, second = (VesselLoss()(logits[:, [c]], labels[:, [c]], weights[:, [c]]) for c in (0, 1))
    actual = Objective(network, Recipe(class_weights={"b": 3}))(images, labels, weights)
    torch.testing.assert_close(actual, (first + 3 * second) / 4)


def test_vessel_loss_is_the_weighted_sum_of_its_terms():
    arguments = torch.randn(2, 1, 9, 9), *torch.rand(2, 2, 1, 9, 9)
    expected = 2 * bce_loss(*arguments) + 3 * dice_loss(*arguments) + 5 * cl_dice_loss(*arguments)
    torch.testing.assert_close(VesselLoss(2, 3, 5)(*arguments), expected)
