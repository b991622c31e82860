"""Losses on logits."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from retina_nets.errors import RetinaNetsError
from retina_nets.utils.validation import check_range

type Dims = tuple[int, ...] | None

_SKELETON_ITERATIONS = 3


def bce_loss(logits: Tensor, target: Tensor, counted: Tensor | None = None) -> Tensor:
    """Return the binary cross-entropy, averaged over the counted pixels.

    Args:
        logits: (B, classes, H, W).
        target: Of the same shape: boolean, from 0 to 1, or only 0 and 255.
        counted: The weight of each pixel, from 0 to 1. It broadcasts to that shape.

    Raises:
        RetinaNetsError: The shapes differ, or `target` or `counted` is outside 0 to 1.

    Example:
        >>> bce_loss(torch.zeros(1, 1, 4, 4), torch.ones(1, 1, 4, 4, dtype=torch.bool))
        tensor(0.6931)
    """
    return _compute_bce(*_validate_arguments(logits, target, counted), None)


def dice_loss(
    logits: Tensor, target: Tensor, counted: Tensor | None = None, squared: bool = False
) -> Tensor:
    """Return `1 - (2 Σ pt + 1) / (Σ p + Σ t + 1)` over the batch.

    With `squared`, as in DT-Net, the denominator has p² and t². See `bce_loss` for the arguments.
    """
    return _compute_dice(*_validate_arguments(logits, target, counted), None, squared)


def cl_dice_loss(
    logits: Tensor,
    target: Tensor,
    counted: Tensor | None = None,
    iterations: int = _SKELETON_ITERATIONS,
) -> Tensor:
    """Return one minus soft clDice (Shit et al. 2021), which weights thin vessels like wide ones.

    `iterations` bounds the vessel radius. See `bce_loss` for the other arguments.
    """
    return _compute_cl_dice(*_validate_arguments(logits, target, counted), None, iterations)


@dataclass(frozen=True)
class VesselLoss:
    """A weighted sum of `bce_loss`, `dice_loss` and `cl_dice_loss`, with their arguments.

    Attributes:
        bce: The weight of `bce_loss`.
        dice: The weight of `dice_loss`.
        cl_dice: The weight of `cl_dice_loss`.
        squared_dice: The `squared` argument of `dice_loss`.
    """

    bce: float = 1.0
    dice: float = 0.5
    cl_dice: float = 0.0
    squared_dice: bool = False

    def __post_init__(self) -> None:
        for name in ("bce", "dice", "cl_dice"):
            check_range(f"loss.{name}", getattr(self, name), 0)
        check_range(
            "loss.bce + loss.dice + loss.cl_dice", self.bce + self.dice + self.cl_dice, 1e-9
        )

    def __call__(self, logits: Tensor, target: Tensor, counted: Tensor | None = None) -> Tensor:
        return self._sum_terms(*_validate_arguments(logits, target, counted), None)

    def compute_per_class(self, logits: Tensor, target: Tensor, counted: Tensor) -> Tensor:
        """Return the loss of each channel. Unchecked values avoid a device synchronization."""
        return self._sum_terms(logits.float(), target, counted, (0, 2, 3))

    def _sum_terms(self, logits: Tensor, target: Tensor, weight: Tensor, dims: Dims) -> Tensor:
        loss = self.bce * _compute_bce(logits, target, weight, dims)
        if self.dice:
            loss = loss + self.dice * _compute_dice(logits, target, weight, dims, self.squared_dice)
        if self.cl_dice:
            cl_dice = _compute_cl_dice(logits, target, weight, dims, _SKELETON_ITERATIONS)
            loss = loss + self.cl_dice * cl_dice
        return loss


def _validate_arguments(
    logits: Tensor, target: Tensor, counted: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    if logits.shape != target.shape:
        raise RetinaNetsError(
            f"logits have shape {tuple(logits.shape)}, but target {tuple(target.shape)}"
        )
    dtype = torch.promote_types(logits.dtype, torch.float32)
    target = target.to(dtype)
    target = torch.where(((target == 0) | (target == 255)).all(), target / 255, target)
    weight = target.new_ones(()) if counted is None else counted.to(dtype)
    for name, tensor in (("target", target), ("counted", weight)):
        # Interpolation can exceed the range by a rounding error.
        if not torch.compiler.is_compiling() and not ((tensor - 0.5).abs() <= 0.501).all():
            raise RetinaNetsError(
                f"{name} must range from 0 to 1, not from {tensor.min():g} to {tensor.max():g}"
            )
    return logits.to(dtype), target, weight.expand_as(target)


def _compute_bce(logits: Tensor, target: Tensor, weight: Tensor, dims: Dims) -> Tensor:
    losses = F.binary_cross_entropy_with_logits(logits, target, weight, reduction="none")
    return losses.sum(dims) / weight.sum(dims).clamp(min=1)


def _compute_dice(
    logits: Tensor, target: Tensor, weight: Tensor, dims: Dims, squared: bool
) -> Tensor:
    p = logits.sigmoid()
    sizes = p.square() + target.square() if squared else p + target
    return 1 - (2 * (p * target * weight).sum(dims) + 1) / ((sizes * weight).sum(dims) + 1)


def _compute_cl_dice(
    logits: Tensor, target: Tensor, weight: Tensor, dims: Dims, iterations: int
) -> Tensor:
    p = logits.sigmoid()
    precision, recall = (
        ((skeleton * other).sum(dims) + 1) / (skeleton.sum(dims) + 1)
        for skeleton, other in (
            (_soft_skeletonize(p, iterations) * weight, target),
            (_soft_skeletonize(target, iterations) * weight, p),
        )
    )
    return 1 - 2 * precision * recall / (precision + recall)


def _soft_skeletonize(x: Tensor, iterations: int) -> Tensor:
    skeleton = torch.zeros_like(x)
    for _ in range(iterations + 1):
        eroded = -F.max_pool2d(-x, 3, 1, 1)
        ridge = (x - F.max_pool2d(eroded, 3, 1, 1)).relu()
        skeleton, x = skeleton + ridge * (1 - skeleton), eroded
    return skeleton
