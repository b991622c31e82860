"""The training loss of a network, and its scores on the validation photos."""

import statistics
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from retina_nets.evaluation.metrics import SegmentationCounts, compute_counts
from retina_nets.inference.predictor import Predictor
from retina_nets.models.base import SegmentationModel
from retina_nets.training.examples import Example
from retina_nets.training.recipe import Recipe
from retina_nets.training.views import compute_consistency_loss
from retina_nets.utils.modules import evaluation_mode
from retina_nets.utils.validation import validate_choice


class Objective(nn.Module):
    """A network and its loss as one module, so that DistributedDataParallel sees all outputs."""

    class_weights: Tensor
    parent_indices: Tensor

    def __init__(self, model: SegmentationModel, recipe: Recipe) -> None:
        super().__init__()
        for name in recipe.class_weights:
            validate_choice("class in class_weights", name, model.class_names)
        self.model, self.loss, self.consistency = model, recipe.loss, recipe.consistency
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
            output_weight * self.loss.compute_per_class(logits, labels, weights)
            for output_weight, logits in outputs
        ]
        if correspondence is not None:
            loss = compute_consistency_loss(outputs[0][1], correspondence, self.parent_indices)
            losses.append(self.consistency * loss)
        return (torch.stack(losses) * self.class_weights).sum()

    def validate_on(self, examples: Sequence[Example]) -> dict[str, float]:
        """Return the loss, and each class's F1 and AUC, on entire photos at working size."""
        names, losses = self.model.class_names, []
        counts: dict[str, SegmentationCounts] = {}
        with evaluation_mode(self.model):
            predictor = Predictor(self.model)
            for example in examples:
                sigmoids = predictor.predict_sigmoids(example.crop)
                labels, weights = torch.from_numpy(example.targets / np.float32(255))[None].unbind(
                    4
                )
                logits = torch.from_numpy(sigmoids)[None].logit(1e-7)
                losses.append(
                    float(
                        self.loss.compute_per_class(logits, labels, weights)
                        @ self.class_weights.cpu()
                    )
                )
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
