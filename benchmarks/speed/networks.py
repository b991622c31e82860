"""Networks: a training step, and a forward pass at two sizes."""

from functools import partial

import torch

import retina_nets
from benchmarks.speed.timing import Call, time_against_baseline, time_interleaved
from benchmarks.storage import Rows
from retina_nets.ops import use_backend
from retina_nets.training import Recipe
from retina_nets.training.objective import Objective
from retina_nets.training.optimizers import create_optimizers

NETWORKS = "dunet", "ma_dunet", "dt_net"


def create_training_step(
    name: str, batch_size: int = 4, device: str = "cpu", classes: int = 1
) -> Call:
    """Return a step of the default recipe on a random batch."""
    network, recipe = (
        retina_nets.create_model(name, classes=classes).to(device),
        Recipe(learning_rate=1e-4),
    )
    objective, optimizers = (
        Objective(network, recipe).to(device),
        create_optimizers(network, recipe),
    )
    images, labels = (
        torch.rand(batch_size, 3 + classes, recipe.patch_size, recipe.patch_size)
        .to(device)
        .split(3, 1)
    )
    batch = images.contiguous(), labels.contiguous(), torch.ones_like(labels)

    def run_step() -> None:
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            loss = objective(*batch)
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()

    return run_step


def measure_networks() -> Rows:
    """Time a step against the backend `reference`, and a forward pass against the baseline."""
    rows = {}
    small, large = torch.randn(1, 3, 512, 512), torch.randn(1, 3, 1619, 1619)
    for name in NETWORKS:
        step = create_training_step(name)
        steps = time_interleaved({"kernels": step, "torch": use_backend("reference")(step)})
        network = torch.no_grad()(retina_nets.create_model(name).eval())
        passes = time_against_baseline(
            {"small": partial(network, small), "large": partial(network, large)}, 3
        )
        rows[name] = {
            "step, ms": steps["kernels"],
            "step speedup": steps["torch"] / steps["kernels"],
            "512x512, relative time": passes["small"]["relative time"],
            "ten times the pixels": passes["large"]["ms"] / passes["small"]["ms"],
        }
    return rows
