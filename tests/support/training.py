"""Short training runs, and their interruption."""

import pytest
import torch

import retina_nets
from retina_nets.training import Recipe
from retina_nets.training.trainer import Trainer
from support.synthetic import TINY_RECIPE

RECIPE = Recipe().replace(**TINY_RECIPE)
SHORT_RECIPE = RECIPE.replace(epochs=2, steps_per_epoch=2)


def create_small_network(**arguments):
    torch.manual_seed(0)
    return retina_nets.create_model("unet", widths=[8, 8], **arguments)


def run_training(model, data, output, recipe=RECIPE, **options):
    return retina_nets.train(model, data, output, recipe, device="cpu", progress=False, **options)


def patch_batch_at_step(monkeypatch, step, transform):
    train_step = Trainer._train_step
    monkeypatch.setattr(
        Trainer,
        "_train_step",
        lambda self, batch: train_step(
            self, transform(batch) if self.state.step == step else batch
        ),
    )


def interrupt_training(monkeypatch, step, *arguments):
    def raise_interrupt(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as context:
        patch_batch_at_step(context, step, raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            run_training(*arguments)


def assert_same_weights(actual, expected):
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), rtol=0, atol=0)
