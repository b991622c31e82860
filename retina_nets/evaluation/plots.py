"""Curves as PNG files."""

__lazy_modules__ = ["matplotlib.figure"]

import io
from collections.abc import Mapping

from matplotlib.figure import Figure
from numpy.typing import ArrayLike


def plot_curves(
    curves: Mapping[str, tuple[ArrayLike, ArrayLike]], xlabel: str, ylabel: str
) -> bytes:
    """Return a PNG of named (x, y) curves on one pair of axes."""
    figure = Figure((5, 4), dpi=120, layout="constrained")
    axes = figure.add_subplot(xlabel=xlabel, ylabel=ylabel)
    lines = [axes.plot(x, y, marker=".", markevery=[0, -1])[0] for x, y in curves.values()]
    for text in axes.legend(lines, list(curves)).get_texts():
        text.set_parse_math(False)
    axes.grid(alpha=0.3)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()
