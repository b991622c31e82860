"""The training loop of the fovea network."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.fovea.labels import Example
from benchmarks.fovea.sampling import sample_view
from retina_nets.checkpoints.metadata import History, Run
from retina_nets.data.preprocessing import to_chw_tensor
from retina_nets.models import DTNet
from retina_nets.models.fovea import FoveaNetwork
from retina_nets.training import Recipe
from retina_nets.training.optimizers import create_optimizers
from retina_nets.training.schedules import compute_lr_multiplier

RECIPE = Recipe(epochs=10, steps_per_epoch=400, batch_size=8, learning_rate=0.01)


def compute_loss(log_probabilities: Tensor, targets: Tensor, is_exact: Tensor) -> Tensor:
    """Return the cross-entropy, or for an estimated fovea the likelihood of its whole region."""
    cross_entropy = -(targets * log_probabilities).sum(2)
    inside, outside = targets[:, 0, :-1], targets[:, 0, -1:]
    inside = inside / inside.amax(1, keepdim=True).clamp(min=1e-4)
    region = torch.cat([2 * inside, 3 * outside - 1], 1)
    log_region = region.clamp(0.01, 1).log()  # The floor tolerates a wrong file name.
    marginal = -(log_region + log_probabilities[:, 0]).logsumexp(1)
    return (torch.where(is_exact, cross_entropy[:, 0], marginal) + cross_entropy[:, 1] / 2).mean()


def train_fovea_network(
    examples: Sequence[Example], recipe: Recipe, state_path: Path
) -> tuple[FoveaNetwork, float]:
    """Return the network and the CPU seconds of its training, which resumes from `state_path`."""
    torch.manual_seed(recipe.seed)
    network, first_epoch, seconds = FoveaNetwork(), 0, 0.0
    optimizers = create_optimizers(network, recipe)
    if state_path.exists():
        first_epoch, seconds, *states = torch.load(state_path, weights_only=True)
        for owner, state in zip([network, *optimizers], states, strict=True):
            owner.load_state_dict(state)
    for epoch in range(first_epoch, recipe.epochs):
        start_time, losses = time.process_time(), []
        for step in range(epoch * recipe.steps_per_epoch, (epoch + 1) * recipe.steps_per_epoch):
            rng = np.random.default_rng((recipe.seed, step))
            batch = [
                examples[index] for index in rng.integers(len(examples), size=recipe.batch_size)
            ]
            images, targets = map(np.stack, zip(*(sample_view(e, rng) for e in batch), strict=True))
            is_exact = torch.tensor([example.is_exact for example in batch])
            loss = compute_loss(network(to_chw_tensor(images)), torch.from_numpy(targets), is_exact)
            loss.backward()
            losses.append(loss.item())
            multiplier = compute_lr_multiplier(recipe, step / recipe.steps, [])
            for optimizer in optimizers:
                for group in optimizer.param_groups:
                    group["lr"] = group["peak_lr"] * multiplier
                optimizer.step()
                optimizer.zero_grad()
        seconds += time.process_time() - start_time
        states = [owner.state_dict() for owner in (network, *optimizers)]
        torch.save([epoch + 1, seconds, *states], state_path.with_suffix(".tmp"))
        state_path.with_suffix(".tmp").replace(state_path)
        print(f"epoch {epoch + 1}: loss {np.mean(losses):.3f}", flush=True)
    return network.eval(), seconds


def attach_fovea_network(
    model: DTNet, network: FoveaNetwork, examples: Sequence[Example], cpu_seconds: float
) -> DTNet:
    """Give `model` the trained `network`, and record its run. Masks and scores do not change."""
    history = model.config.history or History("")
    model.fovea_network = network.requires_grad_(False)
    model.arguments["fovea_network"] = True
    model.seen_photos = sorted({*model.seen_photos, *(example.photo_hash for example in examples)})
    settings = {name: getattr(RECIPE, name) for name in ("batch_size", "learning_rate", "seed")}
    run = Run(
        {"trains": "fovea_network"} | settings,
        ["IDRiD", "DeepDRiD"],
        len(examples),
        RECIPE.steps,
        round(cpu_seconds, 1),
    )
    runs = [run for run in history.runs if "trains" not in run.recipe]
    model.set_history([*runs, run], history.scores)
    return model
