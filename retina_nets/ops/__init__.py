"""Operators. Each has a reference implementation in plain torch, and optimized kernels."""

from retina_nets.ops.deform_conv import deform_conv2d
from retina_nets.ops.dispatch import get_backend, use_backend
from retina_nets.ops.openmp import register_fork_handler

__all__ = ["deform_conv2d", "get_backend", "use_backend"]

register_fork_handler()
