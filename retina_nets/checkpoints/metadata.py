"""The training runs and scores that a checkpoint records."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Run:
    """One training run. Data sets appear by their public name or as `custom`, never by path.

    `loss` names a user's loss function, which replaced the recipe's. `model_labelled_classes` had
    the starting network's output as their target on some photos.
    """

    recipe: dict[str, Any]
    datasets: list[str]
    photos: int
    steps: int
    cpu_seconds: float
    device: str = "cpu"
    processes: int = 1
    loss: str | None = None
    model_labelled_classes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Score:
    """The pooled metrics of one class on one data set, and their protocol."""

    dataset: str
    protocol: str
    metrics: dict[str, float]
    class_name: str = "vessel"


@dataclass(frozen=True)
class History:
    """The runs and scores of the weights and settings whose hash is `digest`."""

    digest: str
    runs: list[Run] = field(default_factory=list)
    scores: list[Score] = field(default_factory=list)
