"""The table of all models."""

__lazy_modules__ = ["torch.utils.flop_counter"]


import torch
from torch.utils.flop_counter import FlopCounterMode

from retina_nets.models.base import SegmentationModel
from retina_nets.models.factory import create_model, list_pretrained
from retina_nets.models.registry import list_models

_IMAGE_SIZE = 512


def format_model_table() -> str:
    """Return aligned columns of each model's parameters, FLOPs, classes and test F1."""
    rows = [("model", "parameters", f"GFLOPs at {_IMAGE_SIZE}²", "classes", "F1 on test splits")]
    bundled = list_pretrained()
    untrained = [
        name for name in list_models() if not any(b.startswith(f"{name}.") for b in bundled)
    ]
    for name in (*bundled, *untrained):
        model = create_model(name)
        scores, parameter_count = _format_scores(model), sum(p.numel() for p in model.parameters())
        rows.append(
            (
                name,
                f"{parameter_count:,}",
                f"{count_flops(model) / 1e9:.1f}",
                ",".join(model.class_names),
                scores,
            )
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "".join(
        "  ".join(map(str.ljust, row, widths, strict=True)).rstrip() + "\n" for row in rows
    )


def count_flops(model: SegmentationModel) -> int:
    """Return the FLOPs of convolutions and attention for one image, scaled from a smaller one."""
    size = _IMAGE_SIZE // 4
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        model.eval()(torch.zeros(1, model.in_channels, size, size))
    return int(counter.get_total_flops()) * (_IMAGE_SIZE // size) ** 2


def _format_scores(model: SegmentationModel) -> str:
    history, f1_by_dataset = model.config.history, dict[str, list[str]]()
    for score in history.scores if history else ():
        f1_by_dataset.setdefault(score.dataset, []).append(f"{score.metrics['f1']:.3f}")
    return "  ".join(f"{name} {'/'.join(values)}" for name, values in f1_by_dataset.items())
