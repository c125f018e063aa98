"""Numba kernels on plain arrays. Callers check shapes and ranges; the kernels do not."""
