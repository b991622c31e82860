"""The training loss of a network, and its scores on the validation photos."""

import statistics
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from retina_nets.errors import TrainingError
from retina_nets.evaluation.metrics import SegmentationCounts, compute_counts
from retina_nets.inference.predictor import Predictor
from retina_nets.models.base import SegmentationModel
from retina_nets.training.examples import Example
from retina_nets.training.recipe import Recipe
from retina_nets.training.views import compute_consistency_loss
from retina_nets.utils.modules import evaluation_mode
from retina_nets.utils.validation import validate_choice

type LossFunction = Callable[[Tensor, Tensor, Tensor], Tensor]


class Objective(nn.Module):
    """A network and its loss as one module, so that DistributedDataParallel sees all outputs."""

    class_weights: Tensor
    parent_indices: Tensor

    def __init__(
        self, model: SegmentationModel, recipe: Recipe, custom_loss: LossFunction | None = None
    ) -> None:
        super().__init__()
        for name in recipe.class_weights:
            validate_choice("class in class_weights", name, model.class_names)
        self.model, self.loss, self.consistency = model, recipe.loss, recipe.consistency
        self.custom_loss = custom_loss
        weights = torch.tensor([recipe.class_weights.get(name, 1.0) for name in model.class_names])
        self.register_buffer("class_weights", weights / weights.sum())
        indices = {name: index for index, name in enumerate(model.class_names)}
        parents = [indices.get(model.class_parents.get(name, ""), -1) for name in indices]
        self.register_buffer("parent_indices", torch.tensor(parents))

    def forward(
        self, images: Tensor, labels: Tensor, weights: Tensor, correspondence: Tensor | None = None
    ) -> Tensor:
        outputs = self.model.supervised_outputs(images)
        losses = [
            output_weight * self._compute_class_losses(logits, labels, weights)
            for output_weight, logits in outputs
        ]
        if correspondence is not None:
            loss = compute_consistency_loss(outputs[0][1], correspondence, self.parent_indices)
            losses.append(self.consistency * loss)
        return (torch.stack(losses) * self.class_weights).sum()

    @property
    def custom_loss_name(self) -> str | None:
        """The name of the custom loss function, or of its class."""
        if (loss := self.custom_loss) is None:
            return None
        return getattr(loss, "__name__", type(loss).__name__)

    def probe_custom_loss(self, batch_size: int, patch_size: int) -> str | None:
        """Check the custom loss on a fixed batch. Return its name and value, which identify it."""
        if self.custom_loss is None:
            return None
        shape = batch_size, self.model.classes, patch_size, patch_size
        noise = torch.rand(3, *shape, generator=torch.Generator().manual_seed(0))
        logits, labels, weights = noise.to(self.class_weights.device)
        subject = f"loss={self.custom_loss_name}"
        try:
            value = self.custom_loss(
                (8 * logits - 6).requires_grad_(), (labels > 0.8).float(), weights
            )
        except TypeError as error:
            raise TrainingError(f"{subject} must take (logits, target, weight): {error}") from error
        if not isinstance(value, Tensor) or value.dim() > 0:
            actual = (
                f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else f"{value!r:.60}"
            )
            raise TrainingError(f"{subject} must return a scalar tensor, not {actual}")
        if not value.requires_grad:
            raise TrainingError(f"{subject} must return a tensor that has a gradient, not {value}")
        return f"{self.custom_loss_name}: {value.item():.4g}"

    def _compute_class_losses(self, logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        """Return the loss of each class. A custom loss has one value for all of them."""
        if self.custom_loss is None:
            return self.loss.compute_per_class(logits, labels, weights)
        scales = (self.class_weights / self.class_weights.max())[:, None, None]
        return self.custom_loss(logits.float(), labels, weights * scales).expand(len(scales))

    @torch.no_grad()
    def validate_on(self, examples: Sequence[Example]) -> dict[str, float]:
        """Return the loss, and each class's F1 and AUC, on entire photos at working size."""
        names, device, losses = self.model.class_names, self.class_weights.device, []
        counts: dict[str, SegmentationCounts] = {}
        with evaluation_mode(self.model):
            predictor = Predictor(self.model)
            for example in examples:
                sigmoids = predictor.predict_sigmoids(example.crop)
                targets = torch.from_numpy(example.targets / np.float32(255))[None].to(device)
                logits = torch.from_numpy(sigmoids)[None].logit(1e-7).to(device)
                class_losses = self._compute_class_losses(logits, *targets.unbind(4))
                losses.append(float((class_losses * self.class_weights).sum()))
                for name, sigmoid, planes in zip(
                    names, sigmoids, example.targets > 127, strict=True
                ):
                    new = compute_counts(sigmoid > 0.5, sigmoid, planes[..., 0], planes[..., 1])
                    counts[name] = (
                        SegmentationCounts.aggregate([counts[name], new]) if name in counts else new
                    )
        scores = {"validation_loss": statistics.fmean(losses)} if losses else {}
        for name, class_counts in counts.items():
            metrics, suffix = class_counts.compute_metrics(), "" if name == names[0] else f"_{name}"
            scores |= {
                f"validation_{key}{suffix}": value
                for key in ("f1", "auc")
                if (value := metrics[key]) is not None
            }
        return scores
