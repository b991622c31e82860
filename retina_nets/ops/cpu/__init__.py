"""Numba kernels. Each module has the forward and backward pass of one operator."""
