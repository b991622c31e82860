"""The Muon optimizer."""

import itertools
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim import Optimizer

_NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.7750, 2.0315
_NEWTON_SCHULZ_STEPS = 5


class Muon(Optimizer):
    """Muon (Jordan et al. 2024): Nesterov momentum, orthogonalized by Newton-Schulz iterations.

    Unlike `torch.optim.Muon` it accepts convolution weights, and it iterates on batches of small
    Gram matrices, which matters when a training step takes milliseconds.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay, "momentum": 0.9})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if not (weights := sorted((p for p in group["params"] if p.grad is not None), key=len)):
                continue
            updates = []
            directions = self._compute_directions(weights, group["momentum"])
            for _, same_row_count in itertools.groupby(directions, key=len):
                matrices = list(same_row_count)
                whitening = _compute_whitening(torch.stack([x @ x.T for x in matrices]))
                updates += [q @ x for q, x in zip(whitening, matrices, strict=True)]
            updates = [update.view(w.shape) for update, w in zip(updates, weights, strict=True)]
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_sub_(weights, updates, alpha=group["lr"])

    def _compute_directions(self, weights: list[Tensor], momentum: float) -> list[Tensor]:
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
        buffers = [self.state[weight]["momentum"] for weight in weights]
        grads = [weight.grad for weight in weights if weight.grad is not None]
        torch._foreach_lerp_(buffers, grads, 1 - momentum)
        return [direction.flatten(1) for direction in torch._foreach_lerp(grads, buffers, momentum)]


def _compute_whitening(grams: Tensor) -> Tensor:
    """For each `X Xᵀ`, return the matrix `Q` that makes the rows of `Q X` nearly orthonormal."""
    squared_norms = grams.diagonal(dim1=1, dim2=2).sum(1)[:, None, None].clamp(min=1e-20)
    identity = torch.eye(grams.shape[1], device=grams.device, dtype=grams.dtype)
    grams, whitening = grams / squared_norms, identity * squared_norms.rsqrt()
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(_NEWTON_SCHULZ_STEPS):
        factors = torch.baddbmm(a * identity + b * grams, grams, grams, alpha=c)
        grams, whitening = factors @ grams @ factors, factors @ whitening
    return whitening
